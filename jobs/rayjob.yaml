# One run on Kubernetes, through KubeRay. Apply jobs/volume.yaml first: see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: convoy}
spec:
  entrypoint: python /convoy/src/main.py env=sumo algo=ppo cluster=ray cluster.runners=4 run_dir=/convoy/outputs/sumo_ppo
  backoffLimit: 3 # each retry has a new cluster, and resumes from the volume
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token} # Ray does not start without a token, and KubeRay makes one
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # they are the driver's
      template:
        spec:
          containers:
            - name: head
              image: &image registry.example.com/convoy:latest # jobs/Dockerfile's, in which Ray calls nobody
              resources: {limits: {cpu: 2, memory: 8Gi}}
              volumeMounts: [{name: runs, mountPath: /convoy/outputs}] # where runs and sweeps go by default
          volumes: [{name: runs, persistentVolumeClaim: {claimName: convoy-runs}}]
    workerGroupSpecs:
      - groupName: runners
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            containers: [{name: worker, image: *image, resources: {limits: {cpu: 4, memory: 8Gi}}}]
