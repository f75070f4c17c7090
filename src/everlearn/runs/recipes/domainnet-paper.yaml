# CaSSLe's DomainNet runs: --train 'domainnet/*_train.txt' --test 'domainnet/*_test.txt'
base: imagenet100-paper
epochs: 200
scenario: domain
domains: [real, quickdraw, painting, sketch, infograph, clipart]
methods:
  swav:
    method_options: {queue_from_epoch: 50, frozen_epochs: 3}
  vicreg:
    strategies:
      pnr: {strategy_options.repulsion: 8.0}
# Second-hand: from summaries of the paper.
published:
  - settings: {}
    measure: task_aware_accuracy
    classes: 345
    figures:
      barlow: {finetune: 50.3, cassle: 55.5, joint: 57.2}
      swav: {finetune: 49.6, cassle: 54.3, joint: 54.6}
      byol: {finetune: 50.6, cassle: 55.1, joint: 56.6}
      vicreg: {finetune: 49.3, cassle: 52.9, joint: 56.7}
      mocov2plus: {finetune: 43.2, cassle: 46.7, joint: 53.7}
      simclr: {finetune: 45.1, cassle: 50.0, joint: 52.6}
