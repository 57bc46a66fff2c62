# The CRL paper's Table 2, at its sizes and schedules: three objectives, three policies and two kinds of feature.
# The regions need detectron2, and come from a detector trained on COCO. For Visual Genome's, copy this file and name
# the bottom-up features under `regions`.
preset: crl-paper
split: test
seeds: [0]
same_length: true
baseline: CRL w/o RL, Up-Down, ResNet
variants:
  CRL w/o RL, FC, ResNet:
    <<:
      - &xe {train.objective: xe, train.epochs: 40, train.learning_rate: 0.0005}
      - &fc {model.policy: fc, train.batch_size: 32}
      - &resnet {features.encoder: timm/resnet101.tv_in1k}
  CRL w/o RL, Att, ResNet:
    <<:
      - *xe
      - &att {model.policy: att}
      - *resnet
  CRL w/o RL, Up-Down, ResNet:
    <<:
      - *xe
      - &updown {model.policy: updown}
      - *resnet
  CRL w/o intrinsic, FC, ResNet:
    <<:
      - &scst {train.objective: scst, train.epochs: 75, train.learning_rate: 0.0005}
      - *fc
      - *resnet
  CRL w/o intrinsic, Att, ResNet: {<<: [*scst, *att, *resnet]}
  CRL w/o intrinsic, Up-Down, ResNet: {<<: [*scst, *updown, *resnet]}
  CRL, FC, ResNet:
    <<:
      - &crl {train.objective: crl-paper}
      - *fc
      - *resnet
  CRL, Att, ResNet: {<<: [*crl, *att, *resnet]}
  CRL, Up-Down, ResNet: {<<: [*crl, *updown, *resnet]}
  CRL w/o RL, FC, regions:
    <<:
      - *xe
      - *fc
      - &regions {features.encoder: COCO-Detection/faster_rcnn_R_101_C4_3x.yaml, features.size: null}
  CRL w/o RL, Att, regions: {<<: [*xe, *att, *regions]}
  CRL w/o RL, Up-Down, regions: {<<: [*xe, *updown, *regions]}
  CRL w/o intrinsic, FC, regions: {<<: [*scst, *fc, *regions]}
  CRL w/o intrinsic, Att, regions: {<<: [*scst, *att, *regions]}
  CRL w/o intrinsic, Up-Down, regions: {<<: [*scst, *updown, *regions]}
  CRL, FC, regions: {<<: [*crl, *fc, *regions]}
  CRL, Att, regions: {<<: [*crl, *att, *regions]}
  CRL, Up-Down, regions: {<<: [*crl, *updown, *regions]}
pairs:
  - ["CRL, Up-Down, ResNet", "CRL w/o intrinsic, Up-Down, ResNet"]
  - ["CRL, Up-Down, regions", "CRL w/o intrinsic, Up-Down, regions"]
  - ["CRL, Up-Down, regions", "CRL, Up-Down, ResNet"]
