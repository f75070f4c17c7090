# VICReg's own run, scored by fine-tuning on 10% of the labels. The figure is second-hand.
base: imagenet-vicreg
protocol: finetune
label_fraction: 0.1
probe: {lr: 0.1, backbone_lr: 0.01, epochs: 20, weight_decay: 0}
published:
  - settings: {}
    classes: 1000
    figures: {vicreg: {finetune: 69.5}}
