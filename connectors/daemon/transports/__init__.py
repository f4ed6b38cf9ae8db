"""The transports that deliver records to the daemon: files, HTTP and Kafka."""
