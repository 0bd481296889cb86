from flowvax.counters import RECORDS
from flowvax.pipeline.deduplication import DUPLICATE_RECORDS
from flowvax.pipeline.reply_wait import MIN_WAIT_SECONDS
from flowvax.sources.live.decoding import UNREADABLE_LINES
from tests.pipeline.live_input import ManualPipe, concatenate_batches
from tests.pipeline.nfdump_factories import HEADER, make_record
from tests.pipeline.zeek_factories import copy_for_worker, format_log, make_connections


def open_pipe(*lines):
    pipe = ManualPipe()
    pipe.write_bytes("".join(lines).encode())
    return pipe


def release_ports(pipe):
    """Return the client port and the reply packets of each flow that is released now."""
    flows = concatenate_batches(pipe.driver.release_flows())
    return sorted(flows["src_port", "dst_packets"].rows()) if flows.height else []


def test_record_waits_briefly_for_its_reverse_record(advance_clock):
    pipe = open_pipe(HEADER, make_record(0, 1, "SAF"))
    assert release_ports(pipe) == []
    pipe.write_bytes(make_record(0.5, 1, "SAF", is_reply=True).encode())
    assert release_ports(pipe) == [(40000, 10)]


def test_timeout_releases_old_records_and_keeps_new_ones(advance_clock):
    pipe = open_pipe(HEADER, make_record(0, 0, "S"))
    assert release_ports(pipe) == []
    advance_clock(MIN_WAIT_SECONDS)
    pipe.write_bytes(make_record(1, 0, "S", port=40001).encode())
    assert release_ports(pipe) == [(40000, 0)]


def exchange_records(pipe, advance_clock, start, delay_seconds):
    """Export a request, and its reply `delay_seconds` later. Return the flows that they give."""
    pipe.write_bytes(make_record(start, 1, "SAF", port=40000 + start).encode())
    flows = release_ports(pipe)
    advance_clock(delay_seconds)
    flows += release_ports(pipe)
    pipe.write_bytes(make_record(start, 1, "SAF", port=40000 + start, is_reply=True).encode())
    flows += release_ports(pipe)
    advance_clock(100)
    return flows + release_ports(pipe)


def test_first_reply_that_is_exported_2_seconds_late_is_paired(advance_clock):
    assert exchange_records(open_pipe(HEADER), advance_clock, 0, 2) == [(40000, 10)]


def test_wait_for_replies_grows_to_the_delay_of_the_exporter(advance_clock):
    pipe = open_pipe(HEADER)
    assert len(exchange_records(pipe, advance_clock, 0, 15)) == 2
    assert exchange_records(pipe, advance_clock, 115, 15) == [(40115, 10)]


def test_possible_slice_is_released_when_no_next_slice_arrives(advance_clock):
    pipe = open_pipe(HEADER, make_record(0, 50, "SAP"), make_record(50, 0, "S", port=40001))
    release_ports(pipe)
    advance_clock(MIN_WAIT_SECONDS)
    assert release_ports(pipe) == [(40001, 0)]
    advance_clock(200)
    assert release_ports(pipe) == []
    advance_clock(100)
    assert release_ports(pipe) == [(40000, 0)]


def test_unreadable_line_is_skipped_without_losing_its_neighbors():
    pipe = open_pipe(HEADER, make_record(0, 0, "S"))
    lines = (make_record(1, 0, "S", port=1), make_record(1, "soon"), make_record(2, 0, "S", port=2))
    pipe.write_bytes("".join(lines).encode())
    assert concatenate_batches(pipe.close()).height == 3
    assert (pipe.driver.counts[RECORDS], pipe.driver.counts[UNREADABLE_LINES]) == (3, 1)


def test_copy_of_an_emitted_connection_is_dropped():
    connections = make_connections(20)
    pipe = open_pipe(format_log(connections))
    assert concatenate_batches(pipe.driver.release_flows()).height == 20
    batches = pipe.write_bytes(format_log(copy_for_worker(connections, 1)).encode()) + pipe.close()
    assert concatenate_batches(batches).is_empty()
    assert pipe.driver.counts[DUPLICATE_RECORDS] == 20
