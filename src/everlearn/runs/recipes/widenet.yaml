# How widenet trains, under any recipe that names no other backbone.
# docs/benchmarks.md says what each line is worth.
backbone: widenet
largest_default_batch: 128
optimizer: {name: muon, lr: 0.002}
views: {growth: [0.5, 0.5, 0.75]}
strategies:
  cassle: {strategy_options: {views: 1, batch_statistics: false}}
methods:
  simclr: {method_options.hidden: []}
  vicreg-branches:
    views.growth: [1.0]  # the second network may take no smaller views
    strategies:
      cassle: {strategy_options.views: 2}
