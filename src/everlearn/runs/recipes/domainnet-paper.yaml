# CaSSLe's DomainNet runs: --train 'domainnet/*_train.txt' --test 'domainnet/*_test.txt'
base: imagenet100-paper
epochs: 200
scenario: domain
domains: [real, quickdraw, painting, sketch, infograph, clipart]
methods:
  vicreg:
    strategies:
      pnr: {strategy_options.repulsion: 8.0}
