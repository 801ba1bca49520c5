"""Comparing Berth with ONNX Runtime's CPU provider."""

import numpy as np

from devkit.builder import GraphBuilder
from devkit.sessions import TOLERANCE, berth_session, cpu_session, placement, relative_error


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def one_node(operator, operands, outputs=1, opset=17, dtype=np.float32, **attributes):
    """A model whose inputs are the operands that are not None, and its feed."""
    graph = GraphBuilder(opset)
    feed = {f"input_{i}": x for i, x in enumerate(operands) if x is not None}
    names = [
        None if x is None else graph.input(f"input_{i}", x.shape, x.dtype)
        for i, x in enumerate(operands)
    ]
    for name in graph.multi_op(operator, outputs, *names, **attributes):
        graph.output(name, dtype=dtype)
    return graph.serialize(), feed


def whole_session(model, threads=1, optimize=True, **ep_options):
    """A session that runs every node on Berth, so that no check can pass by fallback."""
    session = berth_session(model, threads, ep_options, optimize)
    regions, left = placement(session)
    assert left == []
    assert len(regions) == 1
    return session


def assert_same(outputs, references, precision="exact"):
    for index, (ours, reference) in enumerate(zip(outputs, references, strict=True)):
        assert (ours.dtype, ours.shape) == (reference.dtype, reference.shape), f"output {index}"
        if reference.dtype.kind == "f":
            assert relative_error(ours, reference) <= TOLERANCE[precision], f"output {index}"
        else:
            np.testing.assert_array_equal(ours, reference, f"output {index}")


def assert_matches_cpu(session, model, *feeds, precision="exact"):
    # Unoptimised, the reference runs each node as the model states it.
    reference = cpu_session(model, optimize=False)
    for feed in feeds:
        assert_same(session.run(None, feed), reference.run(None, feed), precision)
