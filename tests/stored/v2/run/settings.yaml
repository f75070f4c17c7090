method: simclr
strategy: cassle-features
backbone: tiny/model
modality: image
backbone_config: null
stem_padding: 1
image_size: 32
test_resize: 32
resizing:
  truncate: false
  squash: true
  round_down: true
  interpolation: bilinear
  bgr: false
  value_range: null
mean:
- 0.5
- 0.5
- 0.5
std:
- 0.5
- 0.5
- 0.5
freeze_statistics: true
trained_blocks: null
epochs: 2
batch_size: 24
seed: 0
checkpoint_seconds: 30.0
cache: null
tensorboard: false
compile: false
optimizer:
  name: adamw
  lr: 0.0015
  weight_decay: 0.05
  backbone_lr_scale: null
  muon_lr_scale: 70.0
  warmup_epochs: null
  initial_lr: 0.0
  final_lr: 0.0
  final_lr_share: 0.0
  interval: step
  trust: 0.02
  clip: true
  decay_first: false
  exclude_vectors: true
projection:
  enabled: true
  width: 8
  own_weight: null
  labels: false
views:
  size: null
  growth:
  - 1.0
  crop_area:
  - 0.4
  - 1.0
  jitter: 0.8
  brightness: 0.4
  contrast: 0.4
  saturation: 0.2
  hue: 0.1
  grey: 0.1
  blur:
  - 0.0
  - 0.0
  solarise:
  - 0.0
  - 0.0
  flip: 0.5
  vertical_flip: 0.0
  rotate: 0.0
  rotate_degrees: 180.0
  extra: []
  small_crops: 0
  small_crop_area:
  - 0.05
  - 0.4
  small_crop_side: 0.42857142857142855
method_options:
  hidden:
  - 8
  width: 8
  batch_norm: true
  temperature: 0.3
strategy_options:
  batch_statistics: null
  hidden: 8
  weight: 0.3
pair_column: null
scenario: class
tasks: null
task_fraction: 1.0
domains: null
protocol: linear
probe:
  lr: 0.1
  backbone_lr: 0.01
  epochs: 100
  batch_size: 256
  weight_decay: 0.0
  cosine: false
shots: null
label_fraction: 1.0
score_every_task: true
