"""The daemon: Faust agents that process each partition in Kafka transactions."""
