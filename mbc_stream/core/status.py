"""The status codes of the row kernels, which tell Python what is left to do for a row."""

DONE = 0
NEEDS_SCHEMA_UPDATE = 1  # The row has a new or unusual value, and was not used.
ALARM = 2
NEEDS_MAINTENANCE = 3  # A scheduled task is due, or an array must grow.
IN_PROGRESS = 4  # The kernel has not finished the row. Python sees this only after an exception in the kernel.
PREDICTED = 5  # The batch's callback must be called with the prediction.
PAUSED = 6  # The kernel has processed `MAX_ROWS_PER_CALL` rows.
NEEDS_BUFFERING = 7  # The labels of earlier rows may still come, so the row was not learned.
NEEDS_LOG_MAINTENANCE = 8  # The prediction log must grow, or buffered rows are due. The row was not predicted.
NEEDS_WATCHER_MAINTENANCE = 9  # The watcher has requested Python. The row was not predicted.

MAX_ROWS_PER_CALL = 256  # Python handles signals only between kernel calls.
