"""The schedule of re-learning and feature eviction. All times are row counts.

A drifted node is re-learned each time that its row count has tripled. After a cold start, the whole network follows a
similar exponential backoff. It is then re-learned once per window, because a new dependency need not lower any
likelihood, and so may raise no alarm.
"""

from __future__ import annotations

import numpy as np

from ..native import F64, I64, Mask
from ..network.count_tables import NEVER
from ..serialization.fields import Stateful, field

FIRST_RELEARN_DELAY_ROWS = 48  # After a change point.
# The growth of a drifted node's row count between two re-learnings. At 5, the regret after a drift is a seventh higher.
RELEARN_BACKOFF_FACTOR = 3
_COLD_START_DELAY_ROWS = 4  # After the first label.
# A token bucket limits the rate of local re-learning, so that an autocorrelated node cannot trigger one on every row.
# Each costs RELEARN_COST_ROWS times the mean autocorrelation factor of its nodes, and each row refills one token.
RELEARN_COST_ROWS = 125
BUCKET_CAPACITY_ROWS = 4000
_MAX_COST_FACTOR = 20


class RelearnScheduler(Stateful):
    """Holds the rows at which tasks are due. Its properties and queries have no side effects."""

    start_row: int = field(key="epoch", high="row_count")  # The row of the last cold start.
    next_full_relearn_row: int = field(fill=NEVER, key="next_full_review")
    last_relearn_row: int = field(key="last_review", high="row_count")
    last_eviction_row: int = field(key="last_sweep", high="row_count")
    bucket_refill_row: int = field(key="paced_until", high=2**61)  # The row at which the token bucket is full again.
    due_rows: I64 = field("variables", fill=NEVER, key="due", high=NEVER)  # The next local re-learning of each node.

    def __init__(self, window_size: int, is_adaptive: bool) -> None:
        self.window_size = window_size
        self.is_adaptive = is_adaptive
        self.due_rows = np.zeros(0, np.int64)

    @property
    def is_drifted(self) -> Mask:
        """The nodes for which a local re-learning is scheduled."""
        return self.due_rows != NEVER

    @property
    def next_eviction_row(self) -> int:
        return self.last_eviction_row + self.window_size

    @property
    def next_local_relearn_row(self) -> int:
        # This runs in each maintenance, and `argmin` has a fraction of the overhead of `min`.
        due_row = self.due_rows.item(self.due_rows.argmin()) if len(self.due_rows) else NEVER
        return max(due_row, self.bucket_refill_row - BUCKET_CAPACITY_ROWS)

    @property
    def next_chunk_row(self) -> int:
        """The row at which an incremental re-learning may run its next chunk."""
        return self.last_relearn_row + 1

    def get_next_rebinning_row(self, row_count: int, has_tokens: bool) -> int:
        """Return the row from which features with outdated bins may be re-learned.

        `has_tokens` is whether all of them are tokenized. They wait longer, since the ensemble reads their new values.
        """
        return self.last_relearn_row + min(row_count, self.window_size) // (2 if has_tokens else 6)

    def select_nearly_due_nodes(self, row_count: int, start_rows: I64) -> Mask:
        """Return the nodes that are at least halfway to their due row, so that one drift's nodes are batched."""
        return self.is_drifted & (row_count - start_rows >= (self.due_rows - start_rows) // 2)

    def is_in_first_window(self, row_count: int) -> bool:
        """Return whether the window still holds all rows since the last cold start."""
        return row_count - self.start_row <= self.window_size

    def record_first_label(self, row_count: int) -> None:
        self.start_row = row_count
        self.next_full_relearn_row = row_count + _COLD_START_DELAY_ROWS

    def record_restart(self, start_row: int) -> None:
        """Put the whole network on the schedule of a cold start at `start_row`."""
        self.start_row = start_row
        self.request_full_relearn(start_row)

    def request_full_relearn(self, row_count: int) -> None:
        self.next_full_relearn_row = min(self.next_full_relearn_row, row_count + FIRST_RELEARN_DELAY_ROWS)

    def record_alarm(self, nodes: Mask, start_rows: I64, margins: I64, row_count: int) -> None:
        """Schedule the first re-learning of `nodes`, whose new concepts start at `start_rows` plus `margins`.

        The nodes of one drift alarm one by one, so each joins a scheduled re-learning if that is due soon enough.
        """
        earliest_rows = start_rows + FIRST_RELEARN_DELAY_ROWS + margins
        latest_rows = row_count + RELEARN_BACKOFF_FACTOR * np.maximum(row_count - start_rows, FIRST_RELEARN_DELAY_ROWS)
        scheduled_row = self.due_rows[~nodes].min(initial=NEVER)
        can_join = scheduled_row <= latest_rows
        self.due_rows[nodes] = np.where(can_join, np.maximum(earliest_rows, scheduled_row), earliest_rows)

    def record_relearn(self, row_count: int) -> None:
        self.last_relearn_row = row_count

    def record_full_relearn(self, row_count: int) -> None:
        age = row_count - self.start_row
        if not self.is_adaptive and age >= self.window_size:
            self.next_full_relearn_row = NEVER
        else:
            backoff_factor = 5 if age >= 32 else 10
            self.next_full_relearn_row = row_count + min((backoff_factor - 1) * age, self.window_size)

    def defer_nodes(self, nodes: Mask, row_count: int) -> None:
        """Postpone the re-learning of `nodes` to the next row."""
        self.due_rows[nodes] = row_count + 1

    def record_relearn_cost(self, autocorrelation_factors: F64, row_count: int) -> None:
        """Take the cost of a local re-learning, whose nodes have `autocorrelation_factors`, from the token bucket."""
        cost = int(RELEARN_COST_ROWS * np.minimum(autocorrelation_factors, _MAX_COST_FACTOR).mean())
        self.bucket_refill_row = max(self.bucket_refill_row, row_count) + cost

    def record_local_relearn(self, nodes: Mask, start_rows: I64, row_count: int) -> None:
        """Schedule the next re-learning of `nodes`, unless it would cover half of the window or more."""
        ages = row_count - start_rows[nodes]
        next_rows = row_count + np.maximum((RELEARN_BACKOFF_FACTOR - 1) * ages, FIRST_RELEARN_DELAY_ROWS)
        self.due_rows[nodes] = np.where(2 * RELEARN_BACKOFF_FACTOR * ages < self.window_size, next_rows, NEVER)

    def record_eviction(self, row_count: int, removed_ids: list[int]) -> None:
        self.last_eviction_row = row_count
        self.reset_fields("variables", removed_ids)

    def record_fit(self, row_count: int) -> None:
        self.next_full_relearn_row = row_count + min(row_count, self.window_size) if self.is_adaptive else NEVER
        self.last_relearn_row = row_count
        self.last_eviction_row = row_count
