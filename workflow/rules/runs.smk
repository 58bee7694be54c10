rule train:
    """Train one seed on the cache, split and dress. Checkpoints are no output, so they outlive it."""
    input:
        flow.inputs("train"),
    output:
        model=directory(layout.MODEL),
        history=shown_for_run(layout.HISTORY, "history"),
        receipt=layout.receipt("train"),
    log:
        layout.log("train"),
    conda:
        software.training_environment
    container:
        software.training_image
    envmodules:
        *software.modules,
    threads: flow.threads("train")
    resources:
        **flow.resources("train"),
    params:
        key=flow.key("train"),
        cuda=software.needs_cuda,
        potflow=flow.train_command,
    shell:
        "exec {params.potflow} train {wildcards.run} {wildcards.seed}"
        " --threads {threads} --log {log:q}"


rule evaluate:
    """Predict every structure of every part with the trained model."""
    input:
        flow.inputs("evaluate"),
    output:
        metrics=shown_for_run(layout.METRICS, "metrics"),
        predictions=layout.PREDICTIONS,
        breakdown=layout.BREAKDOWN,
        parity=layout.PARITY,
        provenance=shown_for_run(layout.PROVENANCE, "provenance"),
        receipt=layout.receipt("evaluate"),
    log:
        layout.log("evaluate"),
    conda:
        software.training_environment
    container:
        software.image
    envmodules:
        *software.modules,
    threads: flow.threads("evaluate")
    resources:
        **flow.resources("evaluate"),
    params:
        key=flow.key("evaluate"),
        cuda=software.needs_cuda,
        potflow=flow.command,
    shell:
        "exec {params.potflow} evaluate {wildcards.run} {wildcards.seed}"
        " --threads {threads} --log {log:q}"


rule report:
    """Gather every dataset and evaluation in one page and one table."""
    input:
        flow.inputs("report"),
    output:
        page=shown(layout.REPORT, "page", "Overview"),
        table=shown(layout.SUMMARY, "summary", "Overview"),
        config=shown(layout.CONFIG, "config", "Overview"),
        receipt=layout.receipt("report"),
    log:
        layout.log("report"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    resources:
        **flow.resources("report"),
    params:
        key=flow.key("report"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} report" " --threads {threads} --log {log:q}"
