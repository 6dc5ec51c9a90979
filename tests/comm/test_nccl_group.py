"""The life of the NCCL group, with a gloo group in its place. It needs no GPU."""

from unittest import mock

import torch
import torch.distributed as dist
from spawning import spawn

from dminimax.comm import processes as module
from dminimax.comm.processes import Processes


def live_and_fail():
    first, stand_in = Processes(100), dist.new_group(backend="gloo")
    with (
        mock.patch.object(torch.cuda, "set_device"),
        mock.patch.object(dist, "new_group", return_value=stand_in) as making,
        mock.patch.object(module, "set_timeout") as setting,
        mock.patch.object(dist.distributed_c10d, "_abort_process_group") as aborting,
    ):
        first.join_nccl(torch.device("cpu"))
        first.close()
        second = Processes(20)
        second.join_nccl(torch.device("cpu"))
        aborts = [aborting.call_count]
        second.failed = True
        second.close()
        aborts.append(aborting.call_count)
    seconds = [call.args[0].seconds for call in setting.call_args_list if call.args[1] is stand_in]
    return [str(call.kwargs["device_id"]) for call in making.call_args_list], seconds, aborts


def test_it_is_bound_to_its_device_takes_each_networks_timeout_and_is_aborted_after_a_failure():
    assert spawn(2, live_and_fail) == [(["cpu"], [17], [0, 1])] * 2
