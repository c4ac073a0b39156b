"""The fields of Caffe's files. Those that forks number differently are known in text only."""

from __future__ import annotations

from armconv.parsers.messages import Schema

# Each V1 type, in the order of their numbers, and its later name.
V1_TYPES = dict(
    pair.split("=")
    for pair in """
    NONE= ACCURACY=Accuracy BNLL=BNLL CONCAT=Concat CONVOLUTION=Convolution DATA=Data DROPOUT=Dropout
    EUCLIDEAN_LOSS=EuclideanLoss FLATTEN=Flatten HDF5_DATA=HDF5Data HDF5_OUTPUT=HDF5Output IM2COL=Im2col
    IMAGE_DATA=ImageData INFOGAIN_LOSS=InfogainLoss INNER_PRODUCT=InnerProduct LRN=LRN
    MULTINOMIAL_LOGISTIC_LOSS=MultinomialLogisticLoss POOLING=Pooling RELU=ReLU SIGMOID=Sigmoid SOFTMAX=Softmax
    SOFTMAX_LOSS=SoftmaxWithLoss SPLIT=Split TANH=TanH WINDOW_DATA=WindowData ELTWISE=Eltwise POWER=Power
    SIGMOID_CROSS_ENTROPY_LOSS=SigmoidCrossEntropyLoss HINGE_LOSS=HingeLoss MEMORY_DATA=MemoryData ARGMAX=ArgMax
    THRESHOLD=Threshold DUMMY_DATA=DummyData SLICE=Slice MVN=MVN ABSVAL=AbsVal SILENCE=Silence
    CONTRASTIVE_LOSS=ContrastiveLoss EXP=Exp DECONVOLUTION=Deconvolution
    """.split()  # noqa: SIM905
)

_ENUMS = {
    "V1Type": " ".join(V1_TYPES),
    "RawType": "DOUBLE FLOAT FLOAT16 INT UINT",
    "CodeType": "NONE CORNER CENTER_SIZE CORNER_SIZE",
    "Phase": "TRAIN TEST",
    "Engine": "DEFAULT CAFFE CUDNN MKL2017 MKLDNN",
    "ShareMode": "STRICT PERMISSIVE",
    "EltwiseOperation": "PROD SUM MAX",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "PoolMethod": "MAX AVE STOCHASTIC",
    "BNMode": "LEARN INFERENCE",
    "Seeker": "GET FINDEX",
    "RoundMode": "CEIL FLOOR",
    "ReductionOperation": "NONE SUM ASUM SUMSQ MEAN",
}

_BLOBS = {
    "Blob": """1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data floats*, 6 diff floats*,
        7 shape Shape, 8 double_data doubles*, 9 double_diff doubles*, 10 raw_data_type RawType, 12 raw_data bytes""",
    "Shape": "1 dim int64*",
}

_STRUCTURE = {
    "Net": """1 name bytes, 2 layers V1Layer*, 3 input string*, 4 input_dim int32*, 5 force_backward bool,
        6 state State, 7 debug_info bool, 8 input_shape Shape*, 100 layer Layer*, - engine string,
        - default_forward_type RawType, - default_backward_type RawType, - default_forward_math RawType,
        - default_backward_math RawType, - global_grad_scale float, - global_grad_scale_adaptive bool,
        - default_conv_algos_override string, - default_cudnn_math_override int32, - reduce_buckets int32,
        - eltwise_mem_sharing bool""",
    "State": "1 phase Phase=TEST, 2 level int32, 3 stage string*",
    "Rule": "1 phase Phase, 2 min_level int32, 3 max_level int32, 4 stage string*, 5 not_stage string*",
    "Spec": "1 name string, 2 share_mode ShareMode, 3 lr_mult float, 4 decay_mult float",
    "Layer": """1 name string, 2 type string, 3 bottom string*, 4 top string*, 5 loss_weight float*, 6 param Spec*,
        7 blobs Blob*, 8 include Rule*, 9 exclude Rule*, 10 phase Phase, 11 propagate_down bool*,
        - engine string, - forward_type RawType, - backward_type RawType, - forward_math RawType,
        - backward_math RawType, - cudnn_math_override int32, - debug bool,
        - bn_param BN, - continuation_indicator_param ContinuationIndicator, - crop_center_param CropCenter,
        - reorg_param Reorg, - reverse_param Reverse, - spatial_dropout_param Opaque, - split_param Plain,
        - transpose_param Transpose,
        100 transform_param Opaque, 101 loss_param Opaque, 103 argmax_param ArgMax, 104 concat_param Concat,
        106 convolution_param Convolution, 108 dropout_param Dropout, 109 dummy_data_param DummyData,
        110 eltwise_param Eltwise, 111 exp_param Exp, 117 inner_product_param InnerProduct, 118 lrn_param LRN,
        119 memory_data_param MemoryData, 120 mvn_param MVN, 121 pooling_param Pooling, 122 power_param Power,
        123 relu_param ReLU, 124 sigmoid_param Plain, 125 softmax_param Softmax, 126 slice_param Slice,
        127 tanh_param Plain, 128 threshold_param Threshold, 131 prelu_param PReLU, 132 spp_param SPP,
        133 reshape_param Reshape, 134 log_param Exp, 135 flatten_param Flatten, 136 reduction_param Reduction,
        137 embed_param Embed, 138 tile_param Tile, 139 batch_norm_param BatchNorm, 140 elu_param ELU,
        141 bias_param Scale, 142 scale_param Scale, 143 input_param Input, 144 crop_param Crop,
        145 parameter_param Parameter, 146 recurrent_param Recurrent, 147 swish_param Swish, 148 clip_param Clip,
        164 shuffle_channel_param ShuffleChannel, 202 permute_param Permute, 203 prior_box_param PriorBox,
        204 detection_output_param DetectionOutput,
        206 norm_param Normalize, 100000 relu6_param ReLU, - interp_param Interp, - upsample_param Upsample""",
    "V1Layer": """1 layer Opaque, 2 bottom string*, 3 top string*, 4 name string, 5 type V1Type, 6 blobs Blob*,
        7 blobs_lr float*, 8 weight_decay float*, 9 concat_param Concat, 10 convolution_param Convolution,
        12 dropout_param Dropout, 17 inner_product_param InnerProduct, 18 lrn_param LRN, 19 pooling_param Pooling,
        21 power_param Power, 22 memory_data_param MemoryData, 23 argmax_param ArgMax, 24 eltwise_param Eltwise,
        25 threshold_param Threshold, 26 dummy_data_param DummyData, 30 relu_param ReLU, 31 slice_param Slice,
        32 include Rule*, 33 exclude Rule*, 34 mvn_param MVN, 35 loss_weight float*, 36 transform_param Opaque,
        37 tanh_param Plain, 38 sigmoid_param Plain, 39 softmax_param Softmax, 41 exp_param Exp,
        42 loss_param Opaque, 1001 param string*, 1002 blob_share_mode ShareMode*""",
}

_PARAMETERS = {
    "ArgMax": "1 out_max_val bool, 2 top_k uint32=1, 3 axis int32",
    # SegNet's fields, then PSPNet's.
    "BN": """- bn_mode BNMode, - scale_filler Opaque, - shift_filler Opaque, - slope_filler Opaque,
        - bias_filler Opaque, - momentum float, - eps float=1e-5, - frozen bool, - engine Engine""",
    "BatchNorm": """1 use_global_stats bool=true, 2 moving_average_fraction float, 3 eps float=1e-5, 7 scale_bias bool,
        - engine Engine, - scale_filler Opaque, - bias_filler Opaque, - update_global_stats bool""",
    "Clip": "1 min float, 2 max float",
    "Concat": "1 concat_dim uint32, 2 axis int32=1, - engine Engine",
    "ContinuationIndicator": "1 time_step uint32, 2 batch_size uint32",
    "Convolution": """1 num_output uint32, 2 bias_term bool=true, 3 pad uint32*, 4 kernel_size uint32*,
        5 group uint32=1, 6 stride uint32*, 7 weight_filler Opaque, 8 bias_filler Opaque, 9 pad_h uint32,
        10 pad_w uint32, 11 kernel_h uint32, 12 kernel_w uint32, 13 stride_h uint32, 14 stride_w uint32,
        15 engine Engine, 16 axis int32=1, 17 force_nd_im2col bool, 18 dilation uint32*,
        - conv_algorithm string, - conv_algos_override string, - cudnn_convolution_algo_seeker Seeker""",
    "Crop": "1 axis int32=2, 2 offset uint32*",
    "CropCenter": "- crop_size uint32*",
    "DetectionOutput": """1 num_classes uint32, 2 share_location bool=true, 3 background_label_id int32,
        4 nms_param Suppression, 5 save_output_param Opaque, 6 code_type CodeType=CORNER, 7 keep_top_k int32=-1,
        8 variance_encoded_in_target bool, 9 confidence_threshold float, 10 visualize bool,
        11 visualize_threshold float, 12 save_file string""",
    "Dropout": """1 dropout_ratio float=0.5, 2 scale_train bool=true, - sample_weights_test bool, - engine Engine,
        - random_seed int64""",
    "DummyData": """1 data_filler Filler*, 2 num uint32*, 3 channels uint32*, 4 height uint32*, 5 width uint32*,
        6 shape Shape*""",
    "ELU": "1 alpha float=1, - lambda float=1",
    "Eltwise": "1 operation EltwiseOperation=SUM, 2 coeff float*, 3 stable_prod_grad bool, - engine Engine",
    "Embed": """1 num_output uint32, 2 input_dim uint32, 3 bias_term bool=true, 4 weight_filler Opaque,
        5 bias_filler Opaque""",
    "Exp": "1 base float=-1, 2 scale float=1, 3 shift float",
    "Filler": "1 type string=constant, 2 value float, 3 min float, 4 max float, 5 mean float, 6 std float",
    "Flatten": "1 axis int32=1, 2 end_axis int32=-1",
    "InnerProduct": """1 num_output uint32, 2 bias_term bool=true, 3 weight_filler Opaque, 4 bias_filler Opaque,
        5 axis int32=1, 6 transpose bool, - engine Engine""",
    "Input": "1 shape Shape*",
    "Interp": """1 height int32, 2 width int32, 3 zoom_factor int32=1, 4 shrink_factor int32=1, 5 pad_beg int32,
        6 pad_end int32""",
    "LRN": """1 local_size uint32=5, 2 alpha float=1, 3 beta float=0.75, 4 norm_region Region, 5 k float=1,
        6 engine Engine""",
    "MVN": "1 normalize_variance bool=true, 2 across_channels bool, 3 eps float=1e-9",
    "MemoryData": "1 batch_size uint32, 2 channels uint32, 3 height uint32, 4 width uint32",
    "Normalize": "1 across_spatial bool=true, 2 scale_filler Opaque, 3 channel_shared bool=true, 4 eps float=1e-10",
    "PReLU": "1 filler Opaque, 2 channel_shared bool",
    "Parameter": "1 shape Shape",
    "Permute": "1 order uint32*",
    "Plain": "1 engine Engine",
    # Number 13 is BVLC's round_mode, and in forks ceil_mode, whose values mean the opposite.
    "Pooling": """1 pool PoolMethod, 2 kernel_size uint32, 3 stride uint32=1, 4 pad uint32, 5 kernel_h uint32,
        6 kernel_w uint32, 7 stride_h uint32, 8 stride_w uint32, 9 pad_h uint32, 10 pad_w uint32, 11 engine Engine,
        12 global_pooling bool, - round_mode RoundMode, - ceil_mode bool=true, - avg_include_pad bool=true""",
    "Power": "1 power float=1, 2 scale float=1, 3 shift float",
    "PriorBox": """1 min_size float*, 2 max_size float*, 3 aspect_ratio float*, 4 flip bool=true, 5 clip bool,
        6 variance float*, 7 img_size uint32, 8 img_h uint32, 9 img_w uint32, 10 step float, 11 step_h float,
        12 step_w float, 13 offset float=0.5, - offset_h float*, - offset_w float*, - width float*, - height float*""",
    "ReLU": "1 negative_slope float, 2 engine Engine",
    "Recurrent": """1 num_output uint32, 2 weight_filler Opaque, 3 bias_filler Opaque, 4 debug_info bool,
        5 expose_hidden bool""",
    "Reduction": "1 operation ReductionOperation=SUM, 2 axis int32, 3 coeff float=1",
    "Reorg": "1 stride uint32, 2 reverse bool",
    "Reshape": "1 shape Shape, 2 axis int32, 3 num_axes int32=-1, - pixelshuffler int32=1",
    "Reverse": "1 axis int32*",
    "SPP": "1 pyramid_height uint32, 2 pool PoolMethod, 6 engine Engine",
    "Scale": "1 axis int32=1, 2 num_axes int32=1, 3 filler Opaque, 4 bias_term bool, 5 bias_filler Opaque",
    "ShuffleChannel": "1 group uint32=1",
    "Slice": "1 slice_dim uint32, 2 slice_point uint32*, 3 axis int32=1",
    "Softmax": "1 engine Engine, 2 axis int32=1",
    "Suppression": "1 nms_threshold float=0.3, 2 top_k int32=-1, 3 eta float=1",
    "Swish": "1 beta float=1",
    "Threshold": "1 threshold float",
    "Tile": "1 axis int32=1, 2 tiles int32",
    "Transpose": "1 dim int32*",
    "Upsample": """1 scale float, 2 scale_h uint32, 3 scale_w uint32, 4 pad_out_h bool, 5 pad_out_w bool,
        6 upsample_h uint32, 7 upsample_w uint32""",
}

NET = Schema(_STRUCTURE | _BLOBS | _PARAMETERS, _ENUMS)
# All that a caffemodel has to say under a prototxt, and the same in every fork.
WEIGHTS = Schema(
    {
        "Net": "2 layers V1Layer*, 100 layer Layer*",
        "Layer": "1 name string, 2 type string, 7 blobs Blob*",
        "V1Layer": "4 name string, 5 type V1Type, 6 blobs Blob*",
    }
    | _BLOBS,
    _ENUMS,
)
