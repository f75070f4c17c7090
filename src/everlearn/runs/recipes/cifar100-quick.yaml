# Five class tasks of CIFAR-100 in minutes on two cores.
backbone: widenet
image_size: 32
epochs: 18
