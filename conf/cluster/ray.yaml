# A Ray cluster that is already running. Run the command on one of its nodes, with its token in RAY_AUTH_TOKEN.
defaults: [local, _self_]

address: auto # the head's HOST:PORT; auto is RAY_ADDRESS, or the cluster that was last started on this machine
