def shown(path, name, category, **labels):
    """An output that `--report` holds, with the caption captions/<name>.rst."""
    labels["file"] = Path(path).name
    return report(path, caption=f"captions/{name}.rst", category=category, labels=labels)


def shown_for_run(path, name):
    return shown(path, name, "Runs", run="{run}", seed="{seed}")
