# Five class tasks of CIFAR-100 in about ten minutes on two cores.
backbone: convnet
image_size: 32
tasks: 5
epochs: 20
batch_size: 256
