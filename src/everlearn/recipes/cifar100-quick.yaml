# Five class tasks of CIFAR-100 in about ten minutes on two cores.
backbone: convnet
image_size: 32
epochs: 20
batch_size: 256
