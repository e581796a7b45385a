use serde_json::json;
use testbed::aws::{allow, outcome, policy, xml_field};
use testbed::{Aws, AwsKey, Cloud};

#[track_caller]
pub fn refused<T: std::fmt::Debug>(answer: anyhow::Result<T>, code: &str) {
    let error = answer.expect_err(code).to_string();
    assert!(error.starts_with(&format!("{code}:")), "wanted {code}, got {error}");
}

#[tokio::test]
async fn aws_refuses_what_the_real_one_refuses() {
    let aws = Aws::start().await;
    let root = AwsKey::of(&aws.new_root().await).unwrap();

    let own =
        json!({"Effect": "Allow", "Action": "iam:GetUser", "Resource": "arn:aws:iam::123456789012:user/ann"});
    let ann = aws.create_user("ann", &[allow(&["s3:ListAllMyBuckets"]), own]).await;
    aws.call(&ann, "s3:ListAllMyBuckets", &[]).await.unwrap();
    aws.call(&ann, "iam:GetUser", &[]).await.unwrap();
    refused(aws.call(&ann, "s3:CreateBucket", &[("Bucket", "mine")]).await, "AccessDenied");
    refused(aws.call(&ann, "iam:GetUser", &[("UserName", "bob")]).await, "AccessDenied");
    refused(
        aws.works(&AwsKey { secret: "wrong".into(), ..ann.clone() }.data()).await,
        "SignatureDoesNotMatch",
    );
    refused(aws.works(&aws.refused_root().await).await, "InvalidClientTokenId");
    aws.admin(
        "iam:UpdateAccessKey",
        &[("UserName", "ann"), ("AccessKeyId", &ann.id), ("Status", "Inactive")],
    )
    .await;
    refused(aws.works(&ann.data()).await, "InvalidClientTokenId");

    refused(aws.call(&root, "iam:CreateUser", &[("UserName", "ANN")]).await, "EntityAlreadyExists");
    refused(aws.call(&root, "iam:CreateUser", &[("UserName", &"n".repeat(65))]).await, "ValidationError");
    aws.call(&root, "iam:CreateUser", &[("UserName", "bob")]).await.unwrap();
    let large = policy(&[allow(&["s3:GetObject"; 200])]);
    for (document, code) in [(large.as_str(), "LimitExceeded"), ("{}", "MalformedPolicyDocument")] {
        let params = [("UserName", "bob"), ("PolicyName", "p"), ("PolicyDocument", document)];
        refused(aws.call(&root, "iam:PutUserPolicy", &params).await, code);
    }
    aws.refuse_new_keys();
    aws.hide_new_keys();
    let bob =
        AwsKey::from_xml(&aws.call(&root, "iam:CreateAccessKey", &[("UserName", "bob")]).await.unwrap())
            .unwrap();
    refused(aws.works(&bob.data()).await, "InvalidClientTokenId");
    aws.accept_new_keys();
    let listed = async || aws.call(&root, "iam:ListAccessKeys", &[("UserName", "bob")]).await.unwrap();
    assert!(!listed().await.contains(&bob.id));
    aws.list_new_keys();
    assert!(listed().await.contains(&bob.id));
    aws.works(&bob.data()).await.unwrap();
    refused(aws.call(&root, "iam:DeleteUser", &[("UserName", "bob")]).await, "DeleteConflict");
    assert_eq!(aws.identities().await, [testbed::Identity { name: "bob".into(), keys: vec![bob.id] }]);

    let boundary = aws.create_policy("fence", &[allow(&["iam:*"])]).await;
    let mut fenced = allow(&["iam:CreateUser"]);
    fenced["Condition"] = json!({"StringEquals": {"iam:PermissionsBoundary": boundary}});
    let statements = [fenced, allow(&["iam:GetUser", "s3:*"])];
    let cid = aws.create_user_with("cid", &statements, &[("PermissionsBoundary", &boundary)]).await;
    let me = aws.call(&cid, "iam:GetUser", &[]).await.unwrap();
    assert_eq!(xml_field(&me, "PermissionsBoundaryArn").as_ref(), Some(&boundary));
    refused(aws.call(&cid, "s3:ListAllMyBuckets", &[]).await, "AccessDenied");
    refused(aws.call(&cid, "iam:CreateUser", &[("UserName", "dan")]).await, "AccessDenied");
    aws.call(&cid, "iam:CreateUser", &[("UserName", "dan"), ("PermissionsBoundary", &boundary)])
        .await
        .unwrap();

    aws.set_simulation_page(1).await;
    let mut params = vec![
        ("PolicySourceArn", "arn:aws:iam::123456789012:user/ann"),
        ("ActionNames.member.1", "s3:ListAllMyBuckets"),
        ("ActionNames.member.2", "s3:GetObject"),
    ];
    let first = aws.call(&root, "iam:SimulatePrincipalPolicy", &params).await.unwrap();
    let marker = xml_field(&first, "Marker").unwrap();
    params.push(("Marker", &marker));
    let second = aws.call(&root, "iam:SimulatePrincipalPolicy", &params).await.unwrap();
    assert_eq!(
        [&first, &second].map(|page| xml_field(page, "EvalDecision").unwrap()),
        ["allowed", "implicitDeny"]
    );

    assert_eq!(aws.faults().count("*"), 0, "the test's own calls are not recorded");
    aws.faults().on("GetUser").times(1).throttle();
    let over_tls = async || {
        let request = root.request(&aws.url(), aws.region(), "iam:GetUser", &[]).try_into()?;
        let response = aws.ca().client().execute(request).await?;
        outcome(response.status(), &response.bytes().await?)
    };
    refused(over_tls().await, "Throttling");
    over_tls().await.unwrap();
    assert_eq!(aws.faults().calls()[1].caller, root.id);
}
