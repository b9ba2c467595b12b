# Some episodes are against frozen past selves, and most often against those that still win.
defaults: [self, _self_]
share: 0.5
size: 8
