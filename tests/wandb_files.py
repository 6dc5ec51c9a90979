"""Reads offline W&B runs back from their transaction logs."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import wandb
from wandb.proto.wandb_internal_pb2 import Record

FILE_HEADER, BLOCK, CHUNK_HEADER = 7, 32768, struct.Struct("<IHB")
WHOLE, LAST = 1, 4


@dataclass
class OfflineRun:
    folder: Path
    id: str = ""
    project: str = ""
    group: str = ""
    name: str = ""
    sweep: str = ""
    tags: list = field(default_factory=list)
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # nested keys are joined: "graph.path"
    summary: dict = field(default_factory=dict)  # only what was set explicitly
    step_metrics: dict = field(default_factory=dict)  # metric or glob: its x axis
    artifacts: dict = field(default_factory=dict)  # name: {file name: local path}
    resumes: bool = False  # a run with its id, when it is synced
    exit_code: int | None = None


def read_offline_runs(folder):
    """Every offline run at or below the folder, oldest first within each run folder."""
    wandb.teardown()  # its service may still be writing a run that this process has finished
    return [read_log(path) for path in sorted(Path(folder).rglob("offline-run-*/*.wandb"))]


def read_log(path):
    run = OfflineRun(path.parent)
    for record in records(path.read_bytes()):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            start = record.run
            run.id, run.project, run.group = start.run_id, start.project, start.run_group
            run.name, run.sweep, run.tags = start.display_name, start.sweep_id, list(start.tags)
            run.resumes = start.resume
            run.config |= values(start.config.update)
        elif kind == "history":
            run.history.append(values(record.history.item))
        elif kind == "summary":
            run.summary |= values(record.summary.update)
        elif kind == "metric":
            metric = record.metric
            run.step_metrics[metric.name or metric.glob_name] = metric.step_metric
        elif kind == "artifact":
            files = record.artifact.manifest.contents
            run.artifacts[record.artifact.name] = {f.path: Path(f.local_path) for f in files}
        elif kind == "exit":
            run.exit_code = record.exit.exit_code
    return run


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def records(data):
    """The file is a LevelDB log: records cut into chunks that never cross a block."""
    position, pending = FILE_HEADER, b""
    while position + CHUNK_HEADER.size <= len(data):
        room = BLOCK - position % BLOCK
        if room < CHUNK_HEADER.size:
            position += room
            continue
        _, length, kind = CHUNK_HEADER.unpack_from(data, position)
        position += CHUNK_HEADER.size + length
        pending += data[position - length : position]
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""
