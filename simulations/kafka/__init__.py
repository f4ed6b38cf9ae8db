"""A local Apache Kafka, and the daemon's demonstration and benchmark on it."""
