# VICReg's own run (Bardes et al. 2022): --train imagenet/train --test imagenet/val
method: vicreg
strategy: finetune
backbone: resnet50
image_size: 224
test_resize: 256
freeze_statistics: false
tasks: 1
epochs: 1000
batch_size: 2048
protocol: augmented
score_every_task: false
probe: {lr: 0.02, cosine: true, weight_decay: 1.0e-6}
optimizer:
  {name: lars, lr: 0.2, weight_decay: 1.0e-6, warmup_epochs: 10, final_lr_share: 0.001, trust: 0.001, clip: false, decay_first: true}
views:
  {crop_area: [0.08, 1.0], grey: 0.2, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1, blur: [1.0, 0.1], solarise: [0.0, 0.2]}
methods:
  vicreg: &expander
    method_options: {hidden: [8192, 8192], width: 8192, last_bias: false}
  vicreg-branches: *expander
published:
  - settings: {}
    classes: 1000
    figures: {vicreg: {finetune: 73.2}}
