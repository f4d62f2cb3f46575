"""nearwire.v1: a subscriber that wants only the newest messages."""

import grpc
import nearwire_v1_pb2 as nw
import pytest
from nearwire_v1_pb2_grpc import GatewayStub
from stage import PATIENCE, numbered

COUNT = 400

# As in the manual.
NO_READING_AHEAD = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("frame_bytes", [4 << 10, 256 << 10])
def test_a_viewer_that_lags_finds_only_the_newest_frames(stage, gateway, depth, frame_bytes):
    options = [*NO_READING_AHEAD, ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(gateway.address, options) as channel:
        request = nw.SubscribeRequest(group="camera", depth=depth)
        events = GatewayStub(channel).Subscribe(request, timeout=PATIENCE)
        assert next(events).HasField("ready")
        frames = b"".join(numbered(number, frame_bytes) + b"\n" for number in range(COUNT))
        stage.run("pub", "camera", "--lines", stdin=frames)

        expected, seen = 0, []
        while expected < COUNT:
            event = next(events)
            if event.HasField("notice"):
                expected += event.notice.missed
            else:
                seen.append(int(event.message.payload))
                assert seen[-1] == expected
                expected += 1
    assert seen[-depth:] == list(range(COUNT - depth, COUNT))
    # The gateway may still have been taking the last frames out of its ring.
    old = [number for number in seen if number < COUNT // 2]
    assert len(old) <= 2 * depth + 1
