# CaSSLe's data-incremental ImageNet-100 runs.
base: imagenet100-paper
scenario: data
strategies:
  pnr:
    methods:
      byol: {strategy_options.repulsion: 0.1}
      vicreg: {strategy_options.repulsion: 5.0}
      barlow: {strategy_options.repulsion: 0.1}
# Second-hand: from summaries of the paper.
published:
  - settings: {}
    figures:
      barlow: {finetune: 71.3, cassle: 74.9, joint: 80.4, first-task: 70.2}
      swav: {finetune: 70.8, cassle: 71.3, joint: 74.3}
      byol: {finetune: 74.0, cassle: 73.3, joint: 80.3, first-task: 66.7}
      vicreg: {finetune: 70.2, cassle: 72.3, joint: 79.4}
      mocov2plus: {finetune: 69.5, cassle: 71.9, joint: 78.2}
      simclr: {finetune: 68.9, cassle: 72.1, joint: 77.5, first-task: 67.2}
