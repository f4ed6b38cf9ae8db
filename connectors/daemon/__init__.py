"""The daemon behind `mbc-stream serve`: one processing loop over a file, HTTP or Kafka.

Start reading at `runner.py`. A transport delivers records and publishes results, and a `PartitionProcessor` computes
the results from the records.
"""
