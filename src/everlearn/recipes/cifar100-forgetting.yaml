# Many small tasks, each learnt for long, so that there is something to forget on a CPU.
base: cifar100-quick
tasks: 20
task_fraction: 0.04
epochs: 50
batch_size: 100
score_every_task: false
