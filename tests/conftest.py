def pytest_collection_modifyitems(items):
    """The longest module starts first, or one worker would end alone with it."""
    items.sort(key=lambda item: item.path.name != "test_workflow.py")
