import warnings

import pytest


def pytest_collection_modifyitems(items):
    """The longest module starts first, or one worker would end alone with it."""
    items.sort(key=lambda item: item.path.name != "test_workflow.py")


@pytest.fixture
def uncompiled():
    """For runs of a few steps, which compiling would only slow down."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not apply to tf.data")
        yield
    tf.config.run_functions_eagerly(False)
