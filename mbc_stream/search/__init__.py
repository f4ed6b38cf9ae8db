"""The structure search algorithms that the learners share.

Variables are identified by integer ids, and an arc is a (parent, child) pair. Start with `graph`, which holds the
mutable graph that a learner builds. It uses the compiled code in `search_state`, `hill_climbing` and `scores`.
"""
