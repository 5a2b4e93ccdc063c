"""The SCPI commands that read and set what a module holds. One that is refused raises ValueError or LookupError."""

import json
import struct
from collections.abc import Mapping

import numpy as np

from labctl_drivers.twins.qblox.assembler import assemble
from labctl_drivers.twins.qblox.modules import BIN, Module, Sequencer
from labctl_drivers.twins.qblox.server import Reply

IDENTITY = (
    "Qblox,Cluster MM,twin,swVersion=0.0.0 swBuild=01/01/2025-00:00:00 swHash=0x00000000 swDirty=0 swSCPIVersion=1.0"
)
_INFORMATION = {"ACQ_BINNING_DONE", "FORCED_STOP", "DISARMED"}


def as_json(content: object) -> Reply:
    return [json.dumps(content).encode()]


def description(slots: Mapping[int, Module]) -> Reply:
    modules = {
        slot: {"model": f"cluster_{module.kind[:3].lower()}", "ser": f"twin_{slot}", "is_rf": module.kind != "QCM"}
        for slot, module in slots.items()
    }
    return as_json({"manufacturer": "Qblox", "model": "cluster_mm", "ser": "twin", "modules": modules})


def on_module(module: Module, command: str, words: list[str], block: bytes) -> Reply:
    match command:
        case "STATUS:ASSEMBLER:SUCCESS?":
            return str(int(not module.log))
        case "STATUS:ASSEMBLER:LOG?":
            return [module.log.encode()]
        case "PREDISTORTION:CONFIGURATION?":
            return as_json(module.filters)
        case "PREDISTORTION:CONFIGURATION":
            for output, settings in json.loads(block).items():
                module.filters[output]["state"] |= settings["state"]
        case _ if command.endswith("?"):
            return repr(module.values[command[:-1]]).removesuffix(".0")
        case _:
            module.set(command, float(words[0]))
    return None


def _status(sequencer: Sequencer) -> str:
    raised = sequencer.flags.copy()
    lists = raised & _INFORMATION, set[str](), raised - _INFORMATION
    flags = ";".join("".join(f"{flag}," for flag in sorted(one)) for one in lists)
    return f"{'ERROR' if lists[2] else 'OKAY'};{sequencer.state};{flags};{sequencer.log}"


def _acquisitions(sequencer: Sequencer) -> Reply:
    blocks, no_scope = [struct.pack("I", len(sequencer.acquisitions.entries))], [b"", b"\0", bytes(4)]
    for name, entry in sequencer.acquisitions.entries.items():
        blocks += [name.encode(), struct.pack("I", entry.index), *no_scope, *no_scope, entry.data.tobytes()]
    return blocks


def on_sequencer(module: Module, sequencer: Sequencer, command: str, words: list[str], block: bytes) -> Reply:
    memory, acquires = (
        sequencer.waveforms if command.startswith("AWG") else sequencer.acquisitions,
        module.kind == "QRM-RF",
    )
    match command:
        case "STATE?":
            return _status(sequencer)
        case "CONFIGURATION?":
            return as_json(sequencer.config)
        case "CHANNELMAP?":
            return as_json(sequencer.outputs)
        case "ACQ:CHANNELMAP?":
            return as_json(sequencer.inputs)
        case "ACQ:ALIST?":
            return _acquisitions(sequencer)
        case "CONFIGURATION":
            sequencer.configure(json.loads(block))
        case "CHANNELMAP":
            sequencer.outputs = json.loads(block)
        case "ACQ:CHANNELMAP":
            sequencer.inputs = json.loads(block)
        case "CLR:FLAGS":
            sequencer.flags, sequencer.log = set(), ""
        case "ARM":
            sequencer.state = "ARMED"
        case "PROGRAM":
            try:
                sequencer.program, module.log = assemble(block.decode(), 12_288 if acquires else 16_384, acquires), ""
            except ValueError as error:
                sequencer.program, module.log = [], str(error)
                raise ValueError("Assembly failed.") from None
        case "AWG:WLIST:WAVEFORM:NEW" | "ACQ:ALIST:ACQUISITION:NEW":
            memory.add(words[0], int(words[1]), float if memory is sequencer.waveforms else BIN)
        case "AWG:WLIST:WAVEFORM:INDEX" | "ACQ:ALIST:ACQUISITION:INDEX":
            memory.number(words[0], int(words[1]))
        case "AWG:WLIST:WAVEFORM:DELETE" | "ACQ:ALIST:ACQUISITION:DELETE":
            memory.delete(words[0])
        case "AWG:WLIST:WAVEFORM:DATA":
            sequencer.fill(words[0], np.frombuffer(block, np.float32))
        case "ACQ:WLIST:WEIGHT:DELETE":
            pass  # the twin holds no weights
        case _:
            raise KeyError(command)
    return None
