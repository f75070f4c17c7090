# Five class tasks of CIFAR-100 in about ten minutes on two cores.
backbone: convnet
image_size: 32
epochs: 20
batch_size: 256
# Without negatives, these learn little in a step, so they take more and smaller ones.
methods:
  byol: {batch_size: 64}
  simsiam: {batch_size: 64}
  dino: {batch_size: 64}
# With this little forgetting, the faster frozen copy will do.
strategies:
  cassle: {strategy_options.batch_statistics: false}
