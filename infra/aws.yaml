AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Quadrat on AWS. Private buckets, a CloudFront distribution for the public output, and a Prefect ECS worker that
  starts each flow run as a Fargate task.

Parameters:
  PrefectApiUrl:
    Type: String
    AllowedPattern: https://.+
    Description: The API of your Prefect server or Prefect Cloud workspace.
  PrefectSecretArn:
    Type: String
    Description: A Secrets Manager secret that holds the API key, or the server's user:password.
  PrefectSecretVariable:
    Type: String
    AllowedValues: [PREFECT_API_KEY, PREFECT_API_AUTH_STRING]
    Description: Which of the two the secret is.
  WorkerImage:
    Type: String
    Description: An image with prefect-aws, of the Prefect version in uv.lock. It only starts tasks.
  ImageTag:
    Type: String
    AllowedPattern: '[\w][\w.-]{0,127}'
    Description: The tag of Quadrat's image in the stack's repository. Tags are immutable, so give each build a new one.
  FlowCpu:
    Type: String
    Default: "4096"
    Description: CPU units of a flow run, 1024 per core.
  FlowMemory:
    Type: String
    Default: "8192"
    Description: MiB of memory of a flow run. Fargate requires at least 2048 per core.
  FlowStorage:
    Type: Number
    MinValue: 21
    MaxValue: 200
    Default: 200
    Description: GiB of disk of a flow run, which stages its maps uncompressed.
  VpcId:
    Type: AWS::EC2::VPC::Id
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Private subnets with a route to the internet.
  ServeMaps:
    Type: String
    AllowedValues: ["yes", "no"]
    Description: >-
      Let anyone read the maps bucket through CloudFront. Runs of format 1 contain plot locations, so answer no until
      the bucket has none.
  WebOrigins:
    Type: CommaDelimitedList
    Description: The origins of the web maps that may read outputs, such as https://maps.example.org.
  ReadLandsat:
    Type: String
    AllowedValues: ["yes", "no"]
    Default: "no"
    Description: Let flows read the USGS Landsat bucket, whose downloads this account pays for.

Conditions:
  ReadsLandsat: !Equals [!Ref ReadLandsat, "yes"]
  ServesMaps: !Equals [!Ref ServeMaps, "yes"]

Resources:
  # A recipe's output. Only the distribution and the flows can read it.
  Maps:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      VersioningConfiguration: {Status: Enabled}
      LifecycleConfiguration:
        Rules: [{Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}}]
      CorsConfiguration:
        CorsRules:
          - AllowedOrigins: !Ref WebOrigins
            AllowedMethods: [GET, HEAD]
            AllowedHeaders: [Range]
            ExposedHeaders: [Content-Range, Content-Length, Accept-Ranges, ETag]
            MaxAge: 3600

  MapsPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: ServesMaps
    Properties:
      Bucket: !Ref Maps
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: cloudfront.amazonaws.com}
            Action: s3:GetObject
            Resource: !Sub "${Maps.Arn}/*"
            Condition:
              StringEquals:
                AWS:SourceArn: !Sub "arn:${AWS::Partition}:cloudfront::${AWS::AccountId}:distribution/${Distribution}"

  OriginAccess:
    Type: AWS::CloudFront::OriginAccessControl
    Condition: ServesMaps
    Properties:
      OriginAccessControlConfig:
        Name: !Sub "${AWS::StackName}-${AWS::Region}"
        OriginAccessControlOriginType: s3
        SigningBehavior: always
        SigningProtocol: sigv4

  # Set by CloudFront, since a cached response would otherwise carry the CORS headers of the first origin that asked.
  CorsHeaders:
    Type: AWS::CloudFront::ResponseHeadersPolicy
    Condition: ServesMaps
    Properties:
      ResponseHeadersPolicyConfig:
        Name: !Sub "${AWS::StackName}-${AWS::Region}"
        CorsConfig:
          AccessControlAllowOrigins: {Items: !Ref WebOrigins}
          AccessControlAllowMethods: {Items: [GET, HEAD, OPTIONS]}
          AccessControlAllowHeaders: {Items: [Range]}
          AccessControlExposeHeaders: {Items: [Content-Range, Content-Length, Accept-Ranges, ETag]}
          AccessControlAllowCredentials: false
          AccessControlMaxAgeSec: 3600
          OriginOverride: true

  Distribution:
    Type: AWS::CloudFront::Distribution
    Condition: ServesMaps
    Properties:
      DistributionConfig:
        Enabled: true
        HttpVersion: http2and3
        Origins:
          - Id: maps
            DomainName: !GetAtt Maps.RegionalDomainName
            OriginAccessControlId: !GetAtt OriginAccess.Id
            S3OriginConfig: {OriginAccessIdentity: ""}
        DefaultCacheBehavior:
          TargetOriginId: maps
          ViewerProtocolPolicy: redirect-to-https
          AllowedMethods: [GET, HEAD, OPTIONS]
          CachePolicyId: 658327ea-f89d-4fab-a63d-7e88639e58f6  # Managed-CachingOptimized
          OriginRequestPolicyId: 88a5eaf4-2fd4-4709-b370-b4c650ea3fcf  # Managed-CORS-S3Origin
          ResponseHeadersPolicyId: !Ref CorsHeaders
        # Each run rewrites latest.json and the STAC collection.
        CacheBehaviors:
          - PathPattern: "*.json"
            TargetOriginId: maps
            ViewerProtocolPolicy: redirect-to-https
            AllowedMethods: [GET, HEAD, OPTIONS]
            CachePolicyId: 4135ea2d-6df8-44a3-9df3-4b5a84be39ad  # Managed-CachingDisabled
            OriginRequestPolicyId: 88a5eaf4-2fd4-4709-b370-b4c650ea3fcf
            ResponseHeadersPolicyId: !Ref CorsHeaders

  # A recipe's private_output: complete runs, with plots, imagery and models.
  Runs:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      VersioningConfiguration: {Status: Enabled}
      LifecycleConfiguration:
        Rules: [{Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}}]

  # recipes/, uploads/ and cache/. Apart from Maps, so that opening the maps to readers cannot open these.
  Work:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules: [{Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}}]

  Images:
    Type: AWS::ECR::Repository
    Properties:
      ImageTagMutability: IMMUTABLE
      ImageScanningConfiguration: {ScanOnPush: true}

  Cluster:
    Type: AWS::ECS::Cluster

  Logs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: 90}

  OutboundOnly:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Nothing in, HTTPS out
      VpcId: !Ref VpcId
      SecurityGroupEgress: [{IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}]

  # The worker reads task endings here, and so marks a run that was killed for memory as Crashed.
  TaskEvents:
    Type: AWS::SQS::Queue
    Properties: {SqsManagedSseEnabled: true}
  TaskEventsRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ecs]
        detail-type: [ECS Task State Change]
        detail: {clusterArn: [!GetAtt Cluster.Arn]}
      Targets: [{Id: worker, Arn: !GetAtt TaskEvents.Arn}]
  TaskEventsPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref TaskEvents]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt TaskEvents.Arn
            Condition: {ArnEquals: {aws:SourceArn: !GetAtt TaskEventsRule.Arn}}

  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ecs-tasks.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: start-containers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ecr:GetAuthorizationToken, Resource: "*"}
              - {Effect: Allow, Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer], Resource: !GetAtt Images.Arn}
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt Logs.Arn}
              - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref PrefectSecretArn}

  # Flows can add to the maps and runs, but never delete from them, nor change a recipe.
  FlowRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ecs-tasks.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: read-and-publish
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: s3:ListBucket, Resource: [!GetAtt Maps.Arn, !GetAtt Runs.Arn, !GetAtt Work.Arn]}
              - Effect: Allow
                Action: s3:GetObject
                Resource: [!Sub "${Maps.Arn}/*", !Sub "${Runs.Arn}/*", !Sub "${Work.Arn}/*"]
              - Effect: Allow
                Action: [s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub "${Maps.Arn}/*"
                  - !Sub "${Runs.Arn}/*"
                  - !Sub "${Work.Arn}/uploads/*"
                  - !Sub "${Work.Arn}/cache/*"
              - {Effect: Allow, Action: s3:DeleteObject, Resource: !Sub "${Work.Arn}/cache/*"}
              - !If
                - ReadsLandsat
                - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "arn:${AWS::Partition}:s3:::usgs-landsat/*"}
                - !Ref AWS::NoValue

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ecs-tasks.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: start-flow-runs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ecs:RunTask, ecs:StopTask, ecs:DescribeTasks]
                Resource: "*"
                Condition: {ArnEquals: {ecs:cluster: !GetAtt Cluster.Arn}}
              - Effect: Allow
                Action: ecs:TagResource
                Resource: "*"
                Condition: {StringEquals: {ecs:CreateAction: [RunTask, RegisterTaskDefinition]}}
              - Effect: Allow
                Action: [ecs:RegisterTaskDefinition, ecs:DescribeTaskDefinition, ec2:DescribeVpcs, ec2:DescribeSubnets]
                Resource: "*"
              - Effect: Allow
                Action: iam:PassRole
                Resource: [!GetAtt FlowRole.Arn, !GetAtt ExecutionRole.Arn]
                Condition: {StringEquals: {iam:PassedToService: ecs-tasks.amazonaws.com}}
              - Effect: Allow
                Action: [sqs:GetQueueUrl, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility]
                Resource: !GetAtt TaskEvents.Arn
              # To show the log of a task that crashed before it reached Prefect.
              - {Effect: Allow, Action: logs:GetLogEvents, Resource: !GetAtt Logs.Arn}

  # Prefect's generated task definition would have a 20 GiB disk, and log to a group that is not this stack's.
  FlowTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: !Ref FlowCpu
      Memory: !Ref FlowMemory
      EphemeralStorage: {SizeInGiB: !Ref FlowStorage}
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      TaskRoleArn: !GetAtt FlowRole.Arn
      ContainerDefinitions:
        - Name: prefect
          Image: !Sub "${Images.RepositoryUri}:${ImageTag}"
          Environment: [{Name: QUADRAT_PRIVATE_OUTPUT, Value: !Sub "s3://${Runs}"}]
          Secrets: [{Name: !Ref PrefectSecretVariable, ValueFrom: !Ref PrefectSecretArn}]
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref Logs, awslogs-region: !Ref AWS::Region, awslogs-stream-prefix: flow}

  WorkerTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "256"
      Memory: "1024"
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      TaskRoleArn: !GetAtt WorkerRole.Arn
      ContainerDefinitions:
        - Name: worker
          Image: !Ref WorkerImage
          Command: [prefect, worker, start, --pool, quadrat, --type, ecs, --install-policy, never]
          Environment:
            - {Name: PREFECT_API_URL, Value: !Ref PrefectApiUrl}
            - {Name: PREFECT_INTEGRATIONS_AWS_ECS_OBSERVER_SQS_QUEUE_NAME, Value: !GetAtt TaskEvents.QueueName}
            - {Name: DO_NOT_TRACK, Value: "1"}
          Secrets: [{Name: !Ref PrefectSecretVariable, ValueFrom: !Ref PrefectSecretArn}]
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref Logs, awslogs-region: !Ref AWS::Region, awslogs-stream-prefix: worker}

  Worker:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !Ref Cluster
      LaunchType: FARGATE
      DesiredCount: 1
      TaskDefinition: !Ref WorkerTask
      NetworkConfiguration:
        AwsvpcConfiguration: {Subnets: !Ref SubnetIds, SecurityGroups: [!Ref OutboundOnly], AssignPublicIp: DISABLED}

Outputs:
  Output: {Description: A recipe's output, Value: !Sub "s3://${Maps}"}
  PublicUrl:
    Condition: ServesMaps
    Description: A recipe's public_url
    Value: !Sub "https://${Distribution.DomainName}"
  PrivateOutput: {Description: The flows' default private_output, Value: !Sub "s3://${Runs}"}
  Cache: {Description: A recipe's cache, Value: !Sub "s3://${Work}/cache"}
  Image: {Description: Push Quadrat's image here, Value: !Sub "${Images.RepositoryUri}:${ImageTag}"}
  TaskDefinition: {Description: The pool's task_definition_arn, Value: !Ref FlowTask}
  Cluster: {Description: The pool's cluster, Value: !GetAtt Cluster.Arn}
  TaskRole: {Description: The role of flow runs. Grant it access to inputs in other buckets, Value: !GetAtt FlowRole.Arn}
  NetworkConfiguration:
    Description: The pool's network_configuration
    Value: !Sub
      - '{"subnets": ["${Subnets}"], "securityGroups": ["${OutboundOnly}"], "assignPublicIp": "DISABLED"}'
      - Subnets: !Join ['", "', !Ref SubnetIds]
