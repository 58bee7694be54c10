localrules:
    download,
    split,
    dress,
    subset,
    report,


rule download:
    """Fetch one file from the first mirror that has it, and check its sha256."""
    output:
        file=layout.DOWNLOAD,
        receipt=layout.receipt("download"),
    log:
        layout.log("download"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    resources:
        **flow.resources("download"),
    params:
        key=flow.key("download"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} download {wildcards.name}" " --threads {threads} --log {log:q}"


rule decode:
    """Stream a collection's files, less the exclusions, into shards of structures."""
    input:
        flow.inputs("decode"),
    output:
        structures=directory(layout.STRUCTURES),
        receipt=layout.receipt("decode"),
    log:
        layout.log("decode"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    threads: flow.threads("decode")
    resources:
        **flow.resources("decode"),
    params:
        key=flow.key("decode"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} decode {wildcards.dataset} {wildcards.collection}"
        " --threads {threads} --log {log:q}"


rule split:
    """Filter the source's decoded structures, and assign them to training, validation and test."""
    input:
        flow.inputs("split"),
    output:
        ids=layout.SPLIT,
        filtered=layout.FILTERED,
        receipt=layout.receipt("split"),
    log:
        layout.log("split"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    resources:
        **flow.resources("split"),
    params:
        key=flow.key("split"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} split {wildcards.dataset}" " --threads {threads} --log {log:q}"


rule dress:
    """Fit one reference energy for each element, on the training part of the split."""
    input:
        flow.inputs("dress"),
    output:
        dress=shown(layout.DRESS, "dress", "Datasets", dataset="{dataset}"),
        receipt=layout.receipt("dress"),
    log:
        layout.log("dress"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    resources:
        **flow.resources("dress"),
    params:
        key=flow.key("dress"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} dress {wildcards.dataset}" " --threads {threads} --log {log:q}"


rule subset:
    """Keep so many of the training part, within every larger subset, and fit their own dress."""
    input:
        flow.inputs("subset"),
    output:
        ids=layout.SUBSET_SPLIT,
        dress=layout.SUBSET_DRESS,
        receipt=layout.receipt("subset"),
    log:
        layout.log("subset"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    resources:
        **flow.resources("subset"),
    params:
        key=flow.key("subset"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} subset {wildcards.dataset} {wildcards.size}"
        " --threads {threads} --log {log:q}"


rule cache:
    """Add neighbour lists to decoded structures, as TFRecord shards for one cutoff."""
    input:
        flow.inputs("cache"),
    output:
        cache=directory(layout.CACHE),
        receipt=layout.receipt("cache"),
    log:
        layout.log("cache"),
    conda:
        software.light_environment
    container:
        software.image
    envmodules:
        *software.modules,
    threads: flow.threads("cache")
    resources:
        **flow.resources("cache"),
    params:
        key=flow.key("cache"),
        potflow=flow.command,
    shell:
        "exec {params.potflow} cache {wildcards.dataset} {wildcards.collection} {wildcards.cutoff}"
        " --threads {threads} --log {log:q}"
