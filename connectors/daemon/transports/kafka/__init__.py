"""The Kafka transport.

`kafka_service` reconnects after errors, `kafka_transport` supplies the run loop with records, and `task` connects one
`PartitionProcessor` to its partitions and transactions.
"""
