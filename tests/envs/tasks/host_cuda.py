"""Runs a task's PTX on the host, by translating each instruction to C++. This shows what NVVM made of it."""

import ctypes
import re
import subprocess

import numpy as np

from lambda_discrepancy.envs.tasks.batched import CpuBatch

PRELUDE = """
#include <stdint.h>
typedef uint64_t u64; typedef uint32_t u32; typedef uint16_t u16; typedef uint8_t u8;
typedef int64_t s64; typedef int32_t s32; typedef int16_t s16; typedef int8_t s8;
typedef double f64; typedef float f32;
union Register { u64 u64_; u32 u32_; u16 u16_; u8 u8_; s64 s64_; s32 s32_; s16 s16_; f64 f64_; f32 f32_; };
"""
# One thread of one block, which therefore steps every environment.
THREAD = {"%tid.x": "0", "%ctaid.x": "0", "%ntid.x": "1", "%nctaid.x": "1"}
INFIX = {"add": "+", "sub": "-", "mul": "*", "mul.lo": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# {0}, {1}, ... are the operands. No task computes a NaN, so unordered comparisons are the plain ones.
FORMULAS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in INFIX.items()},
    **{f"setp.{name}{u}": f"{{0}} {sign} {{1}}" for name, sign in TESTS.items() for u in ("", "u")},
    **dict.fromkeys(["mov", "cvt", "cvta.to.global"], "{0}"),
    "abs": "{0} < 0 ? -{0} : {0}",
    "neg": "-{0}",
    "not": "~{0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "selp": "{2} ? {0} : {1}",
    "fma": "__builtin_fma({0}, {1}, {2})",
    "mul.wide": "(__int128){0} * {1}",
    "mul.hi": "(__int128){0} * {1} >> 8 * sizeof({0})",
    "shl": "(u32){1} < 64 ? (u64){0} << (u32){1} : 0",
    "shr": "(__int128){0} >> ((u32){1} < 64 ? (u32){1} : 64)",
    "bfi": "{1} ^ (({1} ^ {0} << (u8){2}) & ((1ull << (u8){3}) - 1) << (u8){2})",
}


def operand(text, kind):
    if text in THREAD:
        return THREAD[text]
    if text.startswith("%"):
        return f"r_{text[1:]}.{'u8' if text.startswith('%p') else kind}_"
    if text[:2] in ("0f", "0d"):
        return f"Register{{0x{text[2:]}ull}}.{kind}_"
    return f"(({kind})({text}))"


def address(text):
    base, _, offset = text.strip("[]").partition("+")
    return f"({operand(base, 'u64')} + {offset or 0})"


def statement(instruction, operands):
    words = [word for word in instruction.split(".") if word not in ("rn", "rzi", "uni")]
    if words[0] in ("bra", "ret"):
        return f"goto {operands[0]};" if operands else "return;"
    kinds = [word.replace("b", "u") for word in words if re.fullmatch(r"[usbf]\d+", word)] or ["bool"]
    name = ".".join(words[: -len(kinds)])
    result, kind = kinds[0], kinds[-1]
    if name == "st.global":
        return f"*({kind}*){address(operands[0])} = {operand(operands[1], kind)};"
    if name == "ld.param":
        value = f"parameters[{operands[1].strip('[]').rpartition('_')[2]}]"
    elif name in ("ld.global", "ld.const"):
        value = f"*({kind}*){address(operands[1])}"
    else:
        formula = "!{0}" if instruction == "not.pred" else FORMULAS[name]
        value = formula.format(*(operand(text, kind) for text in operands[1:]))
    result = "bool" if words[0] == "setp" else "u64" if name == "mul.wide" else result
    return f"r_{operands[0][1:]}.{result if result[0] == 'f' else 'u64'}_ = ({result})({value});"


def translate(ptx):
    head, body = re.sub(r"//.*", "", ptx).replace("$", "S").split("\n{\n", 1)
    lines = [PRELUDE]
    for name, values in re.findall(r"\.const \.align \d+ \.b8 (\S+) = (\{.*\})", head):
        lines.append(f"alignas(8) static const u8 {name} = {values};")
    registers = ", ".join(f"r_{name}" for name in sorted(set(re.findall(r"%(\w+)", body))))
    lines.append(f'extern "C" void run(const s64* parameters) {{ Register {registers};')
    for line in map(str.strip, body.splitlines()):
        if line.endswith(":"):
            lines.append(f"{line};")
        elif line and line[0] not in ".{}":
            negated, guard, instruction, rest = re.fullmatch(r"(?:@(!?)(\S+) )?([\w.]+)(.*);", line).groups()
            condition = f"if ({negated}{operand(guard, 'bool')}) " if guard else ""
            lines.append(condition + statement(instruction, rest.replace(",", " ").split()))
    return "\n".join([*lines, "}"])


class PtxBatch(CpuBatch):
    def __init__(self, ptx, folder, task, members, num_envs):
        super().__init__(task, members, num_envs)
        command = ["g++", "-w", "-fwrapv", "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / "task.so"]
        subprocess.run(command, input=translate(ptx), text=True, check=True)
        self._library, self._task = ctypes.CDLL(folder / "task.so"), task

    def _run(self, mode, actions):
        task, flat, words = self._task, actions.numpy().ravel(), []
        for each in (mode, flat, int(task.max_steps), task.settings, task.tables, *self._stepper.slots):
            if isinstance(each, np.ndarray):  # as numba passes an array
                words += [0, 0, each.size, each.itemsize, each.ctypes.data, *each.shape, *each.strides]
            else:
                words.append(each)
        self._library.run((ctypes.c_int64 * len(words))(*words))
