# Forgetting that two cores can show: 2,000 images, in 50 tasks of two classes. It was fixed from
# the gap between joint training and fine-tuning alone, on held-out training images.
backbone: convnet
image_size: 32
tasks: 50
task_fraction: 0.04
epochs: 40
batch_size: 40
optimizer: {lr: 0.003}
score_every_task: false
