"""Compiled hill climbing over a set of candidate arcs.

Each step adds, removes or reverses the candidate arc with the highest score gain. The score is decomposable, so a move
invalidates only the cached gains of the nodes whose parents changed. The climb can pause after each move, so that the
caller can reject it on held-out rows.
"""

from __future__ import annotations

import numpy as np

from ..native import I64x2, entry_point, inline, kernel
from .scores import MIN_GAIN, score_family
from .search_state import SearchState, find_variable_index, gather_parents, has_arc, make_arc_key, try_move, undo_move

_MIN_SCORE = -1e9  # replaces -inf in a difference, so that a family that exceeds a limit gains by losing a parent
# The first step of `run_hill_climbing`: score all candidates, accept the last move, or undo the last move.
STEP_START, STEP_ACCEPT, STEP_REJECT = range(3)
UNLIMITED_MOVES = 1 << 62


@kernel
def add_candidate_arc(search: SearchState, parent: int, child: int) -> None:
    """Make `parent` -> `child` a candidate, if an MBC allows it, it may change, and `child` has capacity left."""
    is_from_class = search.class_indices[parent] >= 0
    if parent == child or (search.class_indices[child] >= 0 and not is_from_class):
        return
    if not search.is_learnable[child] and (not is_from_class or has_arc(search, parent, child)):
        return
    candidate_count = search.candidate_counts[child]
    is_listed = find_variable_index(search.candidates[child], candidate_count, parent) >= 0
    if is_listed or candidate_count == search.candidates.shape[1] or is_arc_fixed(search, parent, child):
        return
    search.candidates[child, candidate_count] = parent
    search.candidate_counts[child] = candidate_count + 1


@entry_point
def add_candidate_arcs(search: SearchState, arcs: I64x2) -> None:
    for i in range(len(arcs)):
        add_candidate_arc(search, arcs[i, 0], arcs[i, 1])


@entry_point
def add_existing_arcs_as_candidates(search: SearchState) -> None:
    """Make the graph's arcs candidates, and then, while capacity lasts, the reverses between learnable nodes."""
    for child in range(len(search.parents)):
        for i in range(search.parent_counts[child]):
            add_candidate_arc(search, search.parents[child, i], child)
    for child in range(len(search.parents)):
        for i in range(search.parent_counts[child]):
            parent = search.parents[child, i]
            if search.is_learnable[child] and search.is_learnable[parent]:
                add_candidate_arc(search, child, parent)


@entry_point
def run_hill_climbing(search: SearchState, first_step: int, max_moves: int) -> int:
    """Perform `first_step`, then apply up to `max_moves` moves, and return the number applied.

    If that number is `max_moves`, the climb is only paused, and the next call must pass STEP_ACCEPT or STEP_REJECT.
    """
    if first_step == STEP_START:
        for child in range(len(search.parents)):
            score_toggles(search, child)
        for child in range(len(search.parents)):
            score_reversals(search, child)
    elif first_step == STEP_REJECT:
        undo_move(search, get_last_parent(search), search.last_child, search.last_is_reversal != 0)
        _exclude_last_move(search)
    for move_count in range(max_moves):
        if move_count > 0 or first_step == STEP_ACCEPT:
            _rescore_after_last_move(search)
        if not _apply_best_move(search):
            return move_count
    return max_moves


@inline
def get_last_parent(search: SearchState) -> int:
    """Return the parent of the last move's arc, as it was before any reversal."""
    return int(search.candidates[search.last_child, search.last_candidate_index])


@inline
def is_arc_fixed(search: SearchState, parent: int, child: int) -> bool:
    """Return whether `parent` -> `child` is required or forbidden, by binary search."""
    keys = search.fixed_arc_keys
    key = make_arc_key(parent, child)
    low = 0
    high = len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low < len(keys) and keys[low] == key


@kernel
def score_toggles(search: SearchState, child: int) -> None:
    """Compute the `toggle_gains` of `child`."""
    if search.candidate_counts[child] == 0:
        return
    current_score = max(_score_parents(search, child, -1), _MIN_SCORE)
    for i in range(search.candidate_counts[child]):
        parent = search.candidates[child, i]
        if search.allows_feature_parents or search.class_indices[parent] >= 0:
            search.toggle_gains[child, i] = _score_parents(search, child, parent) - current_score
        else:
            search.toggle_gains[child, i] = -np.inf


@kernel
def score_reversals(search: SearchState, child: int) -> None:
    """Compute the `reversal_gains` and `best_gains` of `child` from its own and its parents' `toggle_gains`.

    An arc is reversed only between nodes that are scored on the same rows. Otherwise it would point at the node with
    more rows, only because that node's gains are larger.
    """
    start_rows = search.score.sample.start_row
    for i in range(search.candidate_counts[child]):
        parent = search.candidates[child, i]
        search.reversal_gains[child, i] = -np.inf
        if has_arc(search, parent, child) and start_rows[child] == start_rows[parent]:
            reverse_index = find_variable_index(search.candidates[parent], search.candidate_counts[parent], child)
            if reverse_index >= 0:
                search.reversal_gains[child, i] = (
                    search.toggle_gains[child, i] + search.toggle_gains[parent, reverse_index]
                )
    update_best_gain(search, child)


@inline
def update_best_gain(search: SearchState, child: int) -> None:
    best = -np.inf
    for i in range(search.candidate_counts[child]):
        best = max(best, search.toggle_gains[child, i], search.reversal_gains[child, i])
    search.best_gains[child] = best


@kernel
def _score_parents(search: SearchState, child: int, toggled_parent: int) -> float:
    """Return the score of `child` with `toggled_parent` added or removed, or with its current parents if that is -1.

    The score is -inf if the family exceeds a limit, or if an added parent other than the first leaves fewer than two
    rows per table cell.
    """
    sample = search.score.sample
    start_row = sample.start_row[child]
    parent_count = gather_parents(search, child, toggled_parent)
    if parent_count < 0:
        return -np.inf
    cell_count = sample.size[child]
    for i in range(parent_count):
        cell_count *= sample.size[sample.query_variables[i]]
    adds_extra_parent = parent_count > max(search.parent_counts[child], 1)
    if adds_extra_parent and 2 * cell_count > sample.rows - start_row:
        return -np.inf
    return score_family(search.score, child, parent_count, start_row)


@kernel
def _apply_best_move(search: SearchState) -> bool:
    """Apply the best legal move whose gain exceeds `min_gain`, and return whether there was one."""
    while _select_best_move(search):
        if try_move(search, get_last_parent(search), search.last_child, search.last_is_reversal != 0):
            return True
        _exclude_last_move(search)
    return False


@inline
def _select_best_move(search: SearchState) -> bool:
    """Record the best move as the last move, and return whether its gain exceeds `min_gain`.

    A near tie goes to the node with the lower id.
    """
    child = -1
    gain = search.min_gain
    for node in range(len(search.parents)):
        if search.best_gains[node] > gain + MIN_GAIN:
            child = node
            gain = search.best_gains[node]
    if child < 0:
        return False
    candidate_index = 0
    while max(search.toggle_gains[child, candidate_index], search.reversal_gains[child, candidate_index]) < gain:
        candidate_index += 1
    search.last_child = child
    search.last_candidate_index = candidate_index
    search.last_is_reversal = search.toggle_gains[child, candidate_index] < gain
    return True


@inline
def _exclude_last_move(search: SearchState) -> None:
    """Exclude the last move until its child is scored again."""
    gains = search.reversal_gains if search.last_is_reversal else search.toggle_gains
    gains[search.last_child, search.last_candidate_index] = -np.inf
    update_best_gain(search, search.last_child)


@kernel
def _rescore_after_last_move(search: SearchState) -> None:
    """Update the gains of the nodes whose parents the last move changed."""
    score_toggles(search, search.last_child)
    if search.last_is_reversal:
        score_toggles(search, get_last_parent(search))
        _score_incident_reversals(search, get_last_parent(search))
    _score_incident_reversals(search, search.last_child)


@kernel
def _score_incident_reversals(search: SearchState, node: int) -> None:
    """Update the reversal gains of the arcs into and out of `node`, which depend on its toggle gains."""
    score_reversals(search, node)
    for i in range(search.candidate_counts[node]):
        other = search.candidates[node, i]
        if has_arc(search, node, other):
            score_reversals(search, other)
