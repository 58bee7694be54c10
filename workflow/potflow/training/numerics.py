"""Stops at the first operation that makes a NaN or an infinity."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.debug.lib.check_numerics_callback import CheckNumericsCallback
from tensorflow.python.framework import op_callbacks
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

# NaN marks a missing label, so `tf.debugging.enable_check_numerics` would stop at the first batch.
# These operations only pass values on, and are left out. So are the dump's own, or each of the
# two would watch the other without end.
_CARRIERS = re.compile(
    r"_EagerConst|Const|Placeholder|IdentityN|(Eager)?PyFunc\w*|(Stateful)?PartitionedCall|"
    r"(MultiDevice)?Iterator\w+|Optional\w+|TensorList\w+|StatelessWhile|"
    r"GatherV2|GatherNd|Pack|Pad|PadV2|Select|SelectV2|Split|SplitV|Tile|BroadcastTo|"
    r"EnsureShape|StopGradient|__inference_.*|Debug\w+"
)
_LIBRARIES = tuple(str(Path(module.__file__).parent) for module in (tf, keras))


@contextmanager
def checked_numerics() -> Iterator[None]:
    """Operations that run or are traced inside raise InvalidArgumentError if not finite."""
    checker = CheckNumericsCallback(stack_height_limit=30, path_length_limit=None)

    def callback(
        op_type: str | bytes,
        inputs: Any,
        attrs: Any,
        outputs: Any,
        op_name: str | None = None,
        graph: tf.Graph | None = None,
    ) -> Any:
        compiled = graph and GraphOrParentsInXlaContext(graph)  # XLA cannot compile the checks
        if not (compiled or _CARRIERS.fullmatch(tf.compat.as_str(op_type))):
            checker.callback(op_type, inputs, attrs, outputs, op_name, graph)
        return outputs

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def culprit_of(error: BaseException | None) -> str | None:
    """If `error` comes from a check: the operation, and the line of code that asked for it."""
    found = re.search(r'Detected Infinity or NaN in output \d+ of \S+ op "(\w+)"', str(error))
    if not (isinstance(error, tf.errors.InvalidArgumentError) and found):
        return None
    # A graph's operation recalls where it was traced. An eager one fails on the spot.
    places = re.findall(r"^ +\+ (.+) \(L(\d+)\) ", error.message, re.MULTILINE) or [
        (frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)
    ]
    own = [
        f", from {file}, line {line}"
        for file, line in places
        if not file.startswith((*_LIBRARIES, __file__))
    ]
    return f"the operation {found[1]}{own[-1] if own else ''}"
