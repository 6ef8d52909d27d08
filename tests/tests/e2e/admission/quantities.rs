//! Bellows's quantity parser and formatter, compared with the API server's.

use bellows_shared::quantity::Quantity;
use bellows_tests::cluster::create_client;
use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::{Map, Value, json};

/// The API's limit on the capacities of one device in a ResourceSlice.
const MAX_CAPACITIES_PER_DEVICE: usize = 32;

/// Returns the API server's serialization of each of `texts`. Uses device capacities, which the API server neither
/// bounds nor rounds.
async fn round_trip_quantities(client: &Client, texts: &[String]) -> kube::Result<Vec<String>> {
    let build_device = |(index, texts): (usize, &[String])| {
        let capacity = texts.iter().enumerate().map(|(index, text)| (format!("q{index:02}"), json!({ "value": text })));
        json!({ "name": format!("d{index}"), "capacity": capacity.collect::<Map<_, _>>() })
    };
    let devices: Vec<_> = texts.chunks(MAX_CAPACITIES_PER_DEVICE).enumerate().map(build_device).collect();
    let pool = json!({ "name": "pool", "generation": 1, "resourceSliceCount": 1 });
    let spec = json!({ "driver": "test.example", "allNodes": true, "pool": pool, "devices": devices });
    let resource_slice = json!({ "metadata": { "name": "quantities" }, "spec": spec }).to_string();
    let dry_run_params = PostParams { dry_run: true, ..PostParams::default() };
    let request =
        Request::new("/apis/resource.k8s.io/v1/resourceslices").create(&dry_run_params, resource_slice.into()).unwrap();
    let response: Value = client.request(request).await?;
    let devices = response["spec"]["devices"].as_array().unwrap();
    let capacities = devices.iter().flat_map(|device| device["capacity"].as_object().unwrap().values());
    Ok(capacities.map(|capacity| capacity["value"].as_str().unwrap().to_owned()).collect())
}

fn generate_digits(rng: &mut fastrand::Rng, max_length: usize) -> String {
    let digit_count = rng.usize(1..=max_length);
    (0..digit_count).map(|_| if rng.bool() { '0' } else { rng.digit(10) }).collect()
}

fn generate_suffix(rng: &mut fastrand::Rng) -> String {
    let named_suffixes = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    match rng.u8(..5) {
        0 => format!("{}{}", rng.choice(["e", "E"]).unwrap(), rng.i32(-15..15)),
        _ => rng.choice(named_suffixes).unwrap().to_owned(),
    }
}

#[tokio::test]
async fn values_and_canonical_forms_agree_with_the_api_server() {
    let mut rng = fastrand::Rng::with_seed(20_184);
    let (mut unpadded_texts, mut padded_texts) = (Vec::new(), Vec::new());
    while unpadded_texts.len() < 100 * MAX_CAPACITIES_PER_DEVICE {
        let (sign, integer_part) = (rng.choice(["", "", "+", "-"]).unwrap(), generate_digits(&mut rng, 7));
        let fraction = if rng.bool() { format!(".{}", generate_digits(&mut rng, 12)) } else { String::new() };
        let (decimal_point, suffix) = (if fraction.is_empty() { "." } else { "" }, generate_suffix(&mut rng));
        let text = format!("{sign}{integer_part}{fraction}{suffix}");
        // Above its largest suffix, the API server prints a number that is too small by a factor of 1000 or more.
        if text.parse::<Quantity>().is_ok_and(|quantity| quantity.as_nanos().abs() < 10i128.pow(30)) {
            unpadded_texts.push(text);
            padded_texts.push(format!("{sign}{integer_part}{fraction}{decimal_point}{:020}{suffix}", 0));
        }
    }

    let client = create_client().await;
    // The API server echoes a short string that it considers canonical, such as `+1`. Zero padding forces it to
    // reformat.
    let (round_tripped_texts, canonical_texts) = (
        round_trip_quantities(&client, &unpadded_texts).await.unwrap(),
        round_trip_quantities(&client, &padded_texts).await.unwrap(),
    );
    assert_eq!((round_tripped_texts.len(), canonical_texts.len()), (unpadded_texts.len(), unpadded_texts.len()));
    for ((text, round_tripped_text), canonical_text) in
        unpadded_texts.iter().zip(round_tripped_texts).zip(canonical_texts)
    {
        let quantity: Quantity = text.parse().unwrap();
        assert_eq!(round_tripped_text.parse(), Ok(quantity), "{text}");
        assert_eq!(quantity.to_string(), canonical_text, "{text}");
    }
}

#[tokio::test]
async fn the_parser_rejects_the_same_strings_as_the_api_server() {
    let (client, mut rng) = (create_client().await, fastrand::Rng::with_seed(20_185));
    for _ in 0..150 {
        let suffix_characters =
            (0..rng.usize(1..4)).map(|_| rng.choice("1.+-eEmkKGiB".chars().collect::<Vec<_>>()).unwrap());
        let text = format!("1{}", suffix_characters.collect::<String>());
        let server_result = round_trip_quantities(&client, std::slice::from_ref(&text)).await;
        assert_eq!(text.parse::<Quantity>().is_ok(), server_result.is_ok(), "{text}: {server_result:?}");
    }
}
