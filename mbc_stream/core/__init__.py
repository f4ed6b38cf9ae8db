"""Takes rows through the model: one at a time, in batches, or all at once. Start reading at `row_pipeline.py`."""
