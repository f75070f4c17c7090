# CaSSLe's CIFAR-100 runs (Fini et al. 2022). It needs a GPU.
# MoCo, SupCon, SimSiam, DINO and NNCLR had no recipe there, and take solo-learn's values.
method: barlow
backbone: resnet18
image_size: 32
mean: [0.4914, 0.4822, 0.4465]
std: [0.247, 0.243, 0.261]
freeze_statistics: false
epochs: 500
batch_size: 256
protocol: online
probe: {lr: 0.1}
optimizer: {name: lars, lr: 0.3, weight_decay: 1.0e-4, warmup_epochs: 10, initial_lr: 0.003, interval: epoch}
views: {crop_area: [0.08, 1.0], grey: 0.2, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}
strategies:
  cassle: &predictor
    strategy_options: {hidden: 2048, batch_statistics: true}
  pnr: *predictor
  joint: {epochs: 1000}  # the published figures are from runs this long
methods:
  barlow:
    method_options: {hidden: [2048, 2048], width: 2048}
    views: {solarise: [0.0, 0.2]}
    strategies:
      pnr: {optimizer.lr: 0.4}
  byol:
    method_options: {hidden: [4096], width: 256, predictor_hidden: 4096, predictor_lr_scale: 1, momentum: [0.99, 1.0]}
    optimizer: {lr: 1.0, weight_decay: 1.0e-5}
    views: {solarise: [0.0, 0.2]}
  simclr:
    method_options: {hidden: [2048], width: 256, batch_norm: false, temperature: 0.2}
    optimizer: {lr: 0.4, weight_decay: 1.0e-5}
    views: &strong {brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
    strategies:
      pnr: &retuned
        method_options: {width: 128}
        optimizer: {name: lars, lr: 0.6, weight_decay: 1.0e-4}
        views: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1, solarise: [0.0, 0.2]}
  mocov2plus:
    method_options:
      {hidden: [2048], width: 256, batch_norm: false, temperature: 0.2, queue: 32768, momentum: [0.99, 0.999]}
    optimizer: {name: sgd, exclude_vectors: false}
    probe: {lr: 0.3}
    views: {saturation: 0.4}
    strategies:
      pnr: {<<: *retuned, method_options.queue: 65536}
  swav:
    method_options: {hidden: [2048], width: 128, prototypes: 3000, epsilon: 0.05, frozen_epochs: 2}
    optimizer: {lr: 0.6, weight_decay: 1.0e-6, final_lr: 0.0006, exclude_vectors: false}
    views: *strong
  vicreg: &vicreg
    method_options: {hidden: [2048, 2048], width: 2048, variance: 50}
    probe: {lr: 0.3}
    views: {crop_area: [0.2, 1.0], solarise: [0.1, 0.1]}
  vicreg-branches: *vicreg
  simsiam:
    method_options: {hidden: [2048, 2048], width: 2048, predictor_hidden: 512, predictor_lr_scale: 1}
    optimizer: {name: sgd, lr: 0.5, weight_decay: 1.0e-5, exclude_vectors: false}
    views: {saturation: 0.4}
  dino:
    method_options:
      {hidden: [2048, 2048], prototypes: 4096, teacher_temperature: [0.07, 0.07], momentum: [0.9995, 1.0]}
    optimizer: {weight_decay: 1.0e-6}
    views: {solarise: [0.0, 0.2]}
  nnclr:
    method_options: {hidden: [2048, 2048], predictor_hidden: 4096, temperature: 0.2, queue: 65536}
    optimizer: {lr: 0.4, weight_decay: 1.0e-5}
    views: {solarise: [0.0, 0.2]}
  supcon:
    method_options: {hidden: [2048], width: 256, batch_norm: false, temperature: 0.2}
    optimizer: {name: sgd, lr: 0.4, weight_decay: 1.0e-5, exclude_vectors: false}
    views: *strong
# Second-hand: from summaries of the paper. Its supervised row is probably SupCon, unconfirmed.
published:
  - settings: {}
    figures:
      barlow: {finetune: 54.3, cassle: 60.4, joint: 70.9, ewc: 56.7, er: 54.6, der: 55.3, lump: 57.8, less-forget: 56.4, pod: 55.9}
      byol: {finetune: 52.7, cassle: 62.2, joint: 70.5, ewc: 56.4, er: 54.7, der: 54.8, lump: 56.4, less-forget: 58.6, pod: 57.9}
      simclr: {finetune: 48.9, cassle: 58.3, joint: 65.8, ewc: 53.6, er: 50.3, der: 50.7, lump: 52.3, less-forget: 52.5, pod: 51.3}
      mocov2plus: {finetune: 47.3, cassle: 59.5, joint: 69.9}
      swav: {finetune: 55.5, cassle: 57.8, joint: 64.9}
      vicreg: {finetune: 51.5, cassle: 53.6, joint: 68.5}
      supcon: {finetune: 54.1, joint: 75.6}
  - settings: {tasks: 2}
    figures: {simclr: {cassle: 61.8}, mocov2plus: {cassle: 63.3}}
  - settings: {strategy_options.predictor: false}
    figures: {simclr: {cassle: 52.6}, barlow: {cassle: 57.3}, byol: {cassle: 58.6}}
  - settings: {strategy_options.swap_views: true}
    figures: {simclr: {cassle: 49.3}, barlow: {cassle: 57.4}, byol: {cassle: 52.0}}
