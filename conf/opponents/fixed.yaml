# Trains a best response to other runs or to scripted policies: opponents.runs=[RUN,random]
defaults: [self, _self_]
share: 1.0
