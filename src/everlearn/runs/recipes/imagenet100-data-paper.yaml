# CaSSLe's data-incremental ImageNet-100 runs.
base: imagenet100-paper
scenario: data
strategies:
  pnr:
    methods:
      byol: {strategy_options.repulsion: 0.1}
      vicreg: {strategy_options.repulsion: 5.0}
      barlow: {strategy_options.repulsion: 0.1}
published:
  - settings: {}
    figures: {barlow: {cassle: 74.9}}
