# A job in two pods, each with tensortapd as a sidecar. It records nothing until asked.
# This example has only been checked with its linter, kubernetes-validate.
# It needs Kubernetes 1.29 or later, for native sidecars.
#
# Replace YOUR-TRAINING-IMAGE with your own image, with the wheel installed. Make a ReadWriteMany
# claim named dumps, a certificate for train-0.train and train-1.train, two different tokens
# (`openssl rand -hex 32`), and:
#
#   kubectl create secret generic tensortap --from-file=tls.crt --from-file=tls.key \
#     --from-file=ca.crt --from-file=token --from-file=read-token
#
# Once training has begun:
#
#   kubectl exec job/train -c tensortapd -- tensortap status --nodes 'train-[0-1].train' \
#     --tls-ca /etc/tensortap/ca.crt --token-file /etc/tensortap/read-token
#   kubectl exec job/train -c tensortapd -- tensortap dump --next 3 --nodes 'train-[0-1].train' \
#     --tls-ca /etc/tensortap/ca.crt --token-file /etc/tensortap/token

# Gives each pod a name, train-<index>.train, for torchrun and for tensortap.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  # A daemon that fails its probe must not take the pod's name away from the training.
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
  ports:
    - name: grpc
      port: 7470
    - name: https
      port: 7471
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  # Keep these in step with --nnodes, --peers and the certificate's names.
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # The sidecar gets its SIGTERM once the trainer has ended, and then writes what it was given.
      terminationGracePeriodSeconds: 120
      # Set for the whole pod, since the daemon accepts only trainers of its own user.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: tensortapd
          image: YOUR-TRAINING-IMAGE
          # Makes it a sidecar, which starts first, stops last and doesn't keep the Job from ending.
          restartPolicy: Always
          command:
            - tensortapd
            - --allow-root=/dumps
            - --listen=0.0.0.0:7470
            - --http=0.0.0.0:7471
            - --http-host=train-$(JOB_COMPLETION_INDEX).train
            - --tls-cert=/etc/tensortap/tls.crt
            - --tls-key=/etc/tensortap/tls.key
            - --token-file=/etc/tensortap/token
            - --read-token-file=/etc/tensortap/read-token
            - --peers=train-[0-1].train
            - --tls-ca=/etc/tensortap/ca.crt
          env:
            # A variable, so that the probes see it too.
            - name: TENSORTAP_SOCKET
              value: /run/tensortap/daemon.sock
          ports:
            - name: grpc
              containerPort: 7470
            - name: https
              containerPort: 7471
          # The kubelet's grpc probe doesn't speak TLS, so these ask through the socket. The trainer
          # waits for the first. If it came earlier, it would start a private daemon.
          startupProbe:
            exec:
              command: [tensortap, status]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          # There is no liveness probe: restarting a daemon that is only slow would cut off its
          # trainers.
          readinessProbe:
            exec:
              command: [tensortap, status]
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket
              mountPath: /run/tensortap
            # The daemon writes the dumps itself, so this path is the same in both containers.
            - name: dumps
              mountPath: /dumps
            # The trainer needs none of these.
            - name: credentials
              mountPath: /etc/tensortap
              readOnly: true
      containers:
        - name: trainer
          image: YOUR-TRAINING-IMAGE
          command:
            - tensortap
            - run
            - --idle
            - --out=/dumps/train
            - --
            - torchrun
            - --nnodes=2
            - --nproc-per-node=gpu
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - --master-port=29500
            - train.py
          env:
            - name: TENSORTAP_SOCKET
              value: /run/tensortap/daemon.sock
            # Gives the job one name in all pods.
            - name: TENSORTAP_JOB
              value: train
          resources:
            limits:
              nvidia.com/gpu: 8
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket
              mountPath: /run/tensortap
            - name: dumps
              mountPath: /dumps
            - name: shm
              mountPath: /dev/shm
      volumes:
        # The whole folder, for the files beside the socket. Trainers pass their memory over the
        # socket, so the containers need share nothing else to reach each other.
        - name: socket
          emptyDir: {}
        - name: dumps
          persistentVolumeClaim:
            claimName: dumps
        - name: credentials
          secret:
            secretName: tensortap
            defaultMode: 0440
        # For NCCL and DataLoader workers. tensortap doesn't use it.
        - name: shm
          emptyDir:
            medium: Memory
