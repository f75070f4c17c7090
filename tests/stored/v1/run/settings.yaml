method: simclr
strategy: cassle-features
backbone: tiny/resnet
backbone_config:
  architectures:
  - ResNetModel
  chunk_size_feed_forward: 0
  depths:
  - 1
  - 1
  downsample_in_bottleneck: false
  downsample_in_first_stage: false
  dtype: float32
  embedding_size: 4
  hidden_act: relu
  hidden_sizes:
  - 8
  - 8
  is_encoder_decoder: false
  layer_type: basic
  model_type: resnet
  num_channels: 3
  out_features:
  - stage2
  out_indices:
  - 2
  output_attentions: false
  output_hidden_states: false
  problem_type: null
  return_dict: true
  stage_names:
  - stem
  - stage1
  - stage2
  transformers_version: 5.27.1
stem_padding: 1
image_size: 32
test_resize: 36
resizing:
  squash: false
  round_down: true
  interpolation: bicubic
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
optimizer:
  name: adamw
  lr: 0.0015
  weight_decay: 0.05
  backbone_lr_scale: null
  warmup_epochs: null
  initial_lr: 0.0
  final_lr: 0.0
  interval: step
  trust: 0.02
  clip: true
  decay_first: false
  exclude_vectors: true
views:
  size: null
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
scenario: class
tasks: null
task_fraction: 1.0
domains: null
protocol: linear
probe:
  lr: 0.1
  epochs: 100
  batch_size: 256
  weight_decay: 0.0
  cosine: false
shots: null
label_fraction: 1.0
score_every_task: true
