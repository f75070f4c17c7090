# scikit-learn's digits, two at a time. A linear probe with every label reads digits from any
# network, so this one gets five labels a class.
backbone: convnet
image_size: 32
tasks: 5
epochs: 50
batch_size: 64
shots: 5
views: {crop_area: [0.5, 1.0], flip: 0, grey: 0, saturation: 0, hue: 0}
