# A sequence of data sets that share no classes, such as photos, characters, steel and sketches.
# Give --train and --test once for each, in the order to learn them.
scenario: unlike-domains
protocol: vectors
backbone: widenet
image_size: 32
