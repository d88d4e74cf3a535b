# This runs a job in two pods, each with tensortapd as a sidecar. The job records nothing until you
# run `tensortap dump`. The example has been checked with kubernetes-validate, but has never run.
# It needs Kubernetes 1.29 or later, for native sidecars.
#
# Replace YOUR-TRAINING-IMAGE with your own image, which must have tensortap installed. Make a
# ReadWriteMany claim named dumps, a certificate for train-0.train and train-1.train, and two
# different tokens (`openssl rand -hex 32`). Then put the certificate and the tokens in a secret:
#
#   kubectl create secret generic tensortap --from-file=tls.crt --from-file=tls.key \
#     --from-file=ca.crt --from-file=token --from-file=read-token
#
# Once training has begun, you can see its status and dump its next three steps:
#
#   kubectl exec job/train -c tensortapd -- tensortap status --nodes 'train-[0-1].train' \
#     --tls-ca /etc/tensortap/ca.crt --token-file /etc/tensortap/read-token
#   kubectl exec job/train -c tensortapd -- tensortap dump --next 3 --nodes 'train-[0-1].train' \
#     --tls-ca /etc/tensortap/ca.crt --token-file /etc/tensortap/token

# This service gives each pod the name train-<index>.train, which torchrun and tensortap both use.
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
  # If you change the number of pods, also change --nnodes, --peers and the certificate's names.
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # The daemon gets SIGTERM once the trainer has ended, and needs time to finish its files.
      terminationGracePeriodSeconds: 120
      # Both containers run as one user, because the daemon accepts only its own user's trainers.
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
          # This makes it a sidecar, which starts first, stops last and lets the Job end.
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
            # The socket is set by a variable instead of a flag, so that the probes use it too.
            - name: TENSORTAP_SOCKET
              value: /run/tensortap/daemon.sock
          ports:
            - name: grpc
              containerPort: 7470
            - name: https
              containerPort: 7471
          # The kubelet's gRPC probe doesn't speak TLS, so both probes ask through the socket. The
          # trainer starts only after the startup probe has passed. Otherwise it might find no
          # daemon, and start a private one.
          startupProbe:
            exec:
              command: [tensortap, status]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          # There is no liveness probe, because restarting a daemon that is merely slow would
          # interrupt the recording.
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
            # The daemon writes the dumps itself, so both containers mount them at this path.
            - name: dumps
              mountPath: /dumps
            # Only the daemon needs the credentials.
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
            # This gives the job the same name in all pods.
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
        # The containers share the socket's whole folder, because other files lie beside the socket.
        # Trainers hand over their shared memory through the socket, so it needs no volume.
        - name: socket
          emptyDir: {}
        - name: dumps
          persistentVolumeClaim:
            claimName: dumps
        - name: credentials
          secret:
            secretName: tensortap
            defaultMode: 0440
        # NCCL and DataLoader workers need this volume. tensortap doesn't use it.
        - name: shm
          emptyDir:
            medium: Memory
