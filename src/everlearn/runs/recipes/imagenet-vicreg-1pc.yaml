# VICReg's own run, scored by fine-tuning on 1% of the labels. The figure is second-hand.
base: imagenet-vicreg
protocol: finetune
label_fraction: 0.01
probe: {lr: 0.08, backbone_lr: 0.03, epochs: 20, weight_decay: 0}
published:
  - settings: {}
    classes: 1000
    figures: {vicreg: {finetune: 54.8}}
