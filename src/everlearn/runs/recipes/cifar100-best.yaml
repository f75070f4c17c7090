# ResNet-18 on a GPU, with no labels and no kept images. It joins the strongest method in CaSSLe's
# table, the strategy that forgets least here, and what won on widenet. It has not been run in full.
base: cifar100-paper
method: byol
strategy: pnr
protocol: linear
optimizer: {name: muon, lr: 0.002, weight_decay: 0.05, initial_lr: 0, interval: step}
views: {growth: [0.5, 0.75, 1.0, 1.0]}
epochs: 700  # as much arithmetic as 500 at full size
compile: true
