"""Exact inference over the classes of one row: from factors, through a junction tree, to decisions.

`network_model` holds the network and its counts. For each row, `factors` looks up the count tables, `missing_values`
marginalizes missing features, `gaussian` substitutes normal densities, and `junction_tree` passes messages. `mixture`
adds the ensemble's candidates and the given labels, and `decision` minimizes the expected cost. A `posterior` keeps the
mixture for later queries, which `solver` and `top_k` answer.

A *class index* is the index of a class among the classes, and a *code* is the index of a value among the values of its
class. A *label vector* (`labels`) holds one code for each class index, with -1 for a missing label.
"""
