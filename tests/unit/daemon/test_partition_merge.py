"""The merge of several partitions into one stream."""

from hypothesis import given
from hypothesis import strategies as st
from mbc_connectors.daemon.records import Record
from mbc_connectors.daemon.transports.kafka.partition_merge import PartitionQueue, merge_by_timestamp


@given(st.lists(st.lists(st.integers(0, 20), max_size=10).map(sorted), min_size=2, max_size=3), st.randoms())
def test_merge_is_ordered_by_timestamp_for_any_fetch_order(times, rng):
    logs = [[Record(str(i), 0, n, time, None, b"") for n, time in enumerate(log)] for i, log in enumerate(times)]
    queues = [PartitionQueue() for _ in logs]
    positions = [0] * len(logs)
    merged = []
    for now in range(200):
        is_random = now < 30  # Later the logs take turns, so that all are fetched to their ends.
        i = rng.randrange(len(logs)) if is_random else now % len(logs)
        count = rng.randrange(3) if is_random else 9
        queues[i].extend(logs[i][positions[i] : positions[i] + count], now)
        positions[i] += count
        queues[i].update_end_offset(now, len(logs[i]), positions[i])
        merged += merge_by_timestamp(queues, wait_seconds=2)
    assert merged == sorted((record for log in logs for record in log), key=lambda record: record.timestamp)
    assert [queue.size_bytes for queue in queues] == [0] * len(logs)
