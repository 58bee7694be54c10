rule train:
    """Train one seed on the cache, split and dress. Checkpoints are no output, so they outlive it."""
    input:
        flow.inputs("train"),
    output:
        model=directory(layout.MODEL),
        history=layout.HISTORY,
        receipt=layout.receipt("train"),
    log:
        layout.log("train"),
    conda:
        "../../envs/train.yaml"
    threads: flow.run_threads
    resources:
        **flow.resources("train"),
    params:
        key=flow.key("train"),
        potflow=flow.train_command,
    shell:
        "exec {params.potflow} train {wildcards.run} {wildcards.seed}"
        " --threads {threads} --log {log:q}"


rule evaluate:
    """Predict every structure of every part with the trained model."""
    input:
        flow.inputs("evaluate"),
    output:
        metrics=layout.METRICS,
        predictions=layout.PREDICTIONS,
        breakdown=layout.BREAKDOWN,
        parity=layout.PARITY,
        provenance=layout.PROVENANCE,
        receipt=layout.receipt("evaluate"),
    log:
        layout.log("evaluate"),
    conda:
        "../../envs/train.yaml"
    threads: flow.run_threads
    resources:
        **flow.resources("evaluate"),
    params:
        key=flow.key("evaluate"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} evaluate {wildcards.run} {wildcards.seed}"
        " --threads {threads} --log {log:q}"


rule report:
    """Gather every dataset and evaluation in one page and one table."""
    input:
        flow.inputs("report"),
    output:
        page=layout.REPORT,
        table=layout.SUMMARY,
        config=layout.CONFIG,
        receipt=layout.receipt("report"),
    log:
        layout.log("report"),
    conda:
        "../../envs/data.yaml"
    resources:
        **flow.resources("report"),
    params:
        key=flow.key("report"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} report" " --threads {threads} --log {log:q}"
